// Runs the test sample of an unzipped bundle on ONNX Runtime, and compares it with the reference.
#include <onnxruntime_cxx_api.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <regex>

using nlohmann::json;
using std::filesystem::path;

const std::map<std::string, ONNXTensorElementDataType> kTypes = {
    {"float32", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
    {"float16", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
    {"int64", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
    {"int32", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
    {"uint8", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
    {"bool", ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL},
};

// A .npy file is ten bytes, a line of text that holds the shape, and then the values.
Ort::Value read_tensor(const path& file, const json& spec) {
  std::ifstream in(file, std::ios::binary);
  std::string header;
  std::smatch sizes;
  std::getline(in.seekg(10), header);
  if (!std::regex_search(header, sizes, std::regex(R"('shape': \((.*)\))")))
    throw std::runtime_error("cannot read " + file.string());
  std::vector<int64_t> shape;
  std::istringstream listed(sizes[1]);
  for (int64_t size; listed >> size; listed.ignore()) shape.push_back(size);

  Ort::AllocatorWithDefaultOptions allocator;
  auto type = kTypes.at(spec["dtype"]);
  auto tensor = Ort::Value::CreateTensor(allocator, shape.data(), shape.size(), type);
  in.read(tensor.GetTensorMutableData<char>(), std::filesystem::file_size(file) - in.tellg());
  return tensor;
}

double relative_error(const Ort::Value& found, const Ort::Value& expected) {
  auto described = expected.GetTensorTypeAndShapeInfo();
  if (found.GetTensorTypeAndShapeInfo().GetShape() != described.GetShape()) return INFINITY;
  const float *a = found.GetTensorData<float>(), *b = expected.GetTensorData<float>();
  double error = 0, size = 0;
  for (size_t n = 0; n < described.GetElementCount(); ++n) {
    error += std::pow(a[n] - b[n], 2);
    size += std::pow(b[n], 2);
  }
  return std::sqrt(error / size);
}

int main(int count, char** arguments) try {
  const path folder = count > 1 ? arguments[1] : ".";
  json manifest = json::parse(std::ifstream(folder / "manifest.json"));
  const json &info = manifest["info"], &settings = manifest["run_settings"];

  // The engine is optimised already. `layout` leaves the last step to the CPU that opens it.
  Ort::Env environment;
  Ort::SessionOptions options;
  options.SetGraphOptimizationLevel(settings.value("layout", "off") == "on" ? ORT_ENABLE_ALL
                                                                            : ORT_DISABLE_ALL);
  options.SetIntraOpNumThreads(std::stoi(settings.value("threads", "0")));
  Ort::Session session(environment, (folder / "engine").c_str(), options);

  std::vector<const char*> input_names, output_names;
  std::vector<Ort::Value> inputs;
  for (const json& spec : info["inputs"]) {
    input_names.push_back(spec["name"].get_ref<const std::string&>().c_str());
    inputs.push_back(read_tensor(folder / ("0.in." + std::to_string(inputs.size()) + ".npy"), spec));
  }
  for (const json& spec : info["outputs"])
    output_names.push_back(spec["name"].get_ref<const std::string&>().c_str());

  auto outputs = session.Run({}, input_names.data(), inputs.data(), inputs.size(),
                             output_names.data(), output_names.size());

  std::cout << "ONNX Runtime " << Ort::GetVersionString() << "\n";
  for (size_t n = 0; n < outputs.size(); ++n) {
    const json& spec = info["outputs"][n];
    if (spec["dtype"] != "float32") continue;
    auto expected = read_tensor(folder / ("0.out." + std::to_string(n) + ".npy"), spec);
    std::cout << output_names[n] << ": relative error " << relative_error(outputs[n], expected)
              << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << "Error: " << error.what() << "\n";
  return 1;
}
