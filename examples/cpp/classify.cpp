// Classify binary PPM images: ./classify BUNDLE IMAGE.ppm...
#include <onnxruntime_cxx_api.h>
#include <cstdio>
#include <cstdlib>
#include <fstream>

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("Usage: classify BUNDLE IMAGE.ppm...");
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);  // Read once, as the first Env is made.
  Ort::Env env;
  env.DisableTelemetryEvents();
  std::string bundle = argv[1], line;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session session(env, (bundle + "/classifier.onnx").c_str(), options);
  std::vector<std::string> labels;
  for (std::ifstream file(bundle + "/labels.txt"); std::getline(file, line);) labels.push_back(line);

  for (int i = 2; i < argc; i++) {
    std::ifstream file(argv[i], std::ios::binary);
    int64_t shape[] = {0, 0, 3}, white = 0;  // At its own size: the model resizes it.
    (file >> line >> shape[1] >> shape[0] >> white).ignore();
    auto image = Ort::Value::CreateTensor<uint8_t>(Ort::AllocatorWithDefaultOptions(), shape, 3);
    if (line != "P6" || white != 255 || !file.read(image.GetTensorMutableData<char>(), shape[0] * shape[1] * 3))
      throw std::runtime_error(std::string(argv[i]) + " is not an 8-bit binary PPM without comments");
    const char *input = "image", *names[] = {"class", "confidence", "unsure", "unfamiliar"};
    auto out = session.Run(Ort::RunOptions(), &input, &image, 1, names, 4);
    std::printf("%s\t%.4f\tunsure=%d\tunfamiliar=%d\n", labels.at(*out[0].GetTensorData<int64_t>()).c_str(),
                *out[1].GetTensorData<float>(), *out[2].GetTensorData<bool>(), *out[3].GetTensorData<bool>());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
