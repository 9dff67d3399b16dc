"""The few things that every layer shares. An edit here makes every stage stale."""
