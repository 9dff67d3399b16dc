from tests.export.conftest import small_bundle, small_study

__all__ = ["small_bundle", "small_study"]
