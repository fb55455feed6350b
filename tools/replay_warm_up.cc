// Loads exported versions as TF Serving does, and replays their warm-up requests.
// Where a record has a response, which holds Keras's scores, the result must match it.
//
// Usage: replay_warm_up [--half] VERSION_DIR...
// --half is for models that compute in half precision. build_replay.sh compiles this file.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "google/protobuf/unknown_field_set.h"
#include "tensorflow/cc/saved_model/loader.h"
#include "tensorflow/core/lib/io/record_reader.h"

namespace tf = tensorflow;

// A share of the largest score. Half precision differs by more between two orders of arithmetic.
constexpr float kTolerance = 1e-4f, kHalfTolerance = 2e-2f;

// The TensorFlow wheel lacks TF Serving's messages, so these are their fields' numbers.
constexpr int kPredictLog = 6;                  // PredictionLog
constexpr int kRequest = 1, kResponse = 2;      // PredictLog
constexpr int kModelSpec = 1, kInputs = 2;      // PredictRequest
constexpr int kOutputs = 1;                     // PredictResponse
constexpr int kSignatureName = 3;               // ModelSpec
constexpr int kKey = 1, kValue = 2;             // An entry of a map

void Require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void Require(const absl::Status& status) { Require(status.ok(), std::string(status.message())); }

// Each value of a field that holds messages or strings.
std::vector<std::string> Values(const std::string& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  Require(fields.ParseFromString(message), "A warm-up record is damaged.");
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    if (fields.field(i).number() == number) values.emplace_back(fields.field(i).length_delimited());
  }
  return values;
}

std::string Value(const std::string& message, int number) {
  const auto values = Values(message, number);
  return values.empty() ? "" : values.back();
}

std::map<std::string, tf::Tensor> Tensors(const std::string& message, int number) {
  std::map<std::string, tf::Tensor> tensors;
  for (const auto& entry : Values(message, number)) {
    tf::TensorProto proto;
    const bool parsed = proto.ParseFromString(Value(entry, kValue));
    Require(parsed && tensors[Value(entry, kKey)].FromProto(proto), "A tensor is damaged.");
  }
  return tensors;
}

void Compare(const tf::Tensor& actual, const tf::Tensor& expected, float tolerance) {
  Require(actual.shape() == expected.shape(), "The scores' shape differs from Keras's.");
  const auto ours = actual.flat<float>(), theirs = expected.flat<float>();
  float largest = 1;
  for (int i = 0; i < theirs.size(); ++i) largest = std::max(largest, std::abs(theirs(i)));
  for (int i = 0; i < theirs.size(); ++i) {
    Require(std::abs(ours(i) - theirs(i)) <= tolerance * largest,
            "A score is " + std::to_string(ours(i)) + ", and Keras's " + std::to_string(theirs(i)));
  }
}

// Runs one PredictLog, and returns the name of its signature.
std::string Replay(const tf::SavedModelBundleLite& model, const std::string& log, float tolerance) {
  const std::string request = Value(log, kRequest);
  const std::string name = Value(Value(request, kModelSpec), kSignatureName);
  Require(model.GetSignatures().contains(name), "There is no signature " + name);
  const tf::SignatureDef& signature = model.GetSignatures().at(name);

  const auto inputs = Tensors(request, kInputs);
  Require(inputs.size() == signature.inputs().size(), name + " takes other inputs.");
  std::vector<std::pair<std::string, tf::Tensor>> feeds;
  for (const auto& [key, info] : signature.inputs()) feeds.emplace_back(info.name(), inputs.at(key));
  std::vector<std::string> keys, fetches;
  for (const auto& [key, info] : signature.outputs()) {
    keys.push_back(key);
    fetches.push_back(info.name());
  }

  std::vector<tf::Tensor> outputs;
  Require(model.GetSession()->Run(feeds, fetches, {}, &outputs));
  const auto expected = Tensors(Value(log, kResponse), kOutputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    // A server that batches splits each output along its first axis.
    Require(outputs[i].dim_size(0) == feeds[0].second.dim_size(0), keys[i] + " has other rows.");
    if (expected.count(keys[i])) Compare(outputs[i], expected.at(keys[i]), tolerance);
  }
  return name + (expected.empty() ? " ran" : " matches");
}

void Check(const std::string& folder, float tolerance) {
  tf::SavedModelBundleLite model;
  Require(tf::LoadSavedModel(tf::SessionOptions(), tf::RunOptions(), folder, {"serve"}, &model));
  std::unique_ptr<tf::RandomAccessFile> file;
  const std::string path = folder + "/assets.extra/tf_serving_warmup_requests";
  Require(tf::Env::Default()->NewRandomAccessFile(path, &file));

  tf::io::SequentialRecordReader reader(file.get());
  tf::tstring record;
  std::string report;
  absl::Status status;
  while ((status = reader.ReadRecord(&record)).ok()) {
    report += (report.empty() ? ": " : ", ") + Replay(model, Value(record, kPredictLog), tolerance);
  }
  if (!absl::IsOutOfRange(status)) Require(status);
  Require(!report.empty(), "There are no warm-up requests.");
  std::cout << folder << report << std::endl;
}

int main(int argc, char** argv) {
  const bool half = argc > 1 && std::string(argv[1]) == "--half";
  if (argc < 2 + half) {
    std::cerr << "Usage: replay_warm_up [--half] VERSION_DIR...\n";
    return 2;
  }
  int status = 0;
  for (int i = 1 + half; i < argc; ++i) {
    try {
      Check(argv[i], half ? kHalfTolerance : kTolerance);
    } catch (const std::exception& error) {
      std::cout << argv[i] << " FAILED: " << error.what() << std::endl;
      status = 1;
    }
  }
  return status;
}
