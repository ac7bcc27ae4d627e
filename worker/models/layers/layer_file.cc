#include "worker/models/layers/layer_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"
#include "proto/layers.pb.h"
#include "worker/data/text/line_reader.h"

namespace kvtrain {
namespace {

namespace pb = google::protobuf;
using Locations = pb::TextFormat::ParseInfoTree;
using LayerMessage = proto::Network::Layer;

constexpr size_t kMaxFileBytes = 1 << 20;
constexpr int kMaxLayers = 1000;
constexpr uint32_t kMaxUnits = 1 << 24;
constexpr uint32_t kMaxWindow = 1 << 12;
constexpr double kMaxParameters = 0x1p31;
// cuDNN and oneDNN count with 32 bits.
constexpr double kMaxBatchValues = 0x1p31 - 1;

static_assert(static_cast<int>(Activation::kTanh) == proto::Network::TANH);

// Keeps only the first error, since the later ones follow from it.
class FirstError final : public pb::io::ErrorCollector {
 public:
  explicit FirstError(const std::string& name) : name_(name) {}

  void AddError(int line, int /*column*/, const std::string& message) override {
    status.Update(Invalid(name_, ":", line + 1, ": ", absl::CEscape(Plain(message))));
  }

  absl::Status status;

 private:
  static std::string Plain(const std::string& message) {
    constexpr size_t kMaxShown = 300;
    return absl::StrReplaceAll(message.substr(0, kMaxShown), {{"\"", "`"}, {"kvtrain.proto.", ""}});
  }

  const std::string& name_;
};

absl::Status Parse(const LayerFile& file, proto::Network& network, Locations& locations) {
  FirstError errors(file.name);
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.WriteLocationsTo(&locations);
  if (!parser.ParseFromString(file.text, &network)) {
    errors.status.Update(Invalid(file.name, ": this is not a file of layers"));
  }
  return errors.status;
}

// A message of the file, with the line numbers of it and its fields.
struct Located {
  // The field's line if the file has it, and otherwise the message's.
  int LineOf(const std::string& field, int index = -1) const {
    const pb::FieldDescriptor* descriptor = message.GetDescriptor()->FindFieldByName(field);
    if (locations == nullptr || descriptor == nullptr) return line;
    const int found = locations->GetLocation(descriptor, index).line;
    return found < 0 ? line : found + 1;
  }

  Located Child(const pb::Message& child, const std::string& field, int index = -1) const {
    const pb::FieldDescriptor* descriptor = message.GetDescriptor()->FindFieldByName(field);
    return {file, child, locations->GetTreeForNested(descriptor, index), LineOf(field, index)};
  }

  template <typename... Pieces>
  absl::Status ErrorAt(const std::string& field, const Pieces&... pieces) const {
    return Invalid(file, ":", LineOf(field), ": ", pieces...);
  }

  absl::Status CheckRange(const std::string& field, uint32_t value, uint32_t least,
                          uint32_t most) const {
    if (value >= least && value <= most) return absl::OkStatus();
    const bool given =
        message.GetReflection()->HasField(message, message.GetDescriptor()->FindFieldByName(field));
    if (!given) return ErrorAt(field, "this layer needs `", field, "`");
    return ErrorAt(field, field, " must be from ", least, " to ", most, ", not ", value);
  }

  const std::string& file;
  const pb::Message& message;
  const Locations* locations;
  int line;
};

// Adds layers one by one. Each takes the output shape of the one before.
class Planner {
 public:
  Planner(const Shape& input, size_t logits, size_t batch)
      : shape_(input), logits_(logits), batch_(batch) {}

  absl::Status Add(const LayerMessage& layer, const Located& at) {
    switch (layer.kind_case()) {
      case LayerMessage::kDense:
        return AddDense(layer.dense(), at.Child(layer.dense(), "dense"));
      case LayerMessage::kConv:
        return AddConv(layer.conv(), at.Child(layer.conv(), "conv"));
      case LayerMessage::kMaxPool:
        return AddPool(Pooling::Kind::kMax, layer.max_pool(),
                       at.Child(layer.max_pool(), "max_pool"));
      case LayerMessage::kAveragePool:
        return AddPool(Pooling::Kind::kAverage, layer.average_pool(),
                       at.Child(layer.average_pool(), "average_pool"));
      case LayerMessage::kBatchNorm:
        return AddBatchNorm(layer.batch_norm(), at.Child(layer.batch_norm(), "batch_norm"));
      case LayerMessage::kDropout:
        return AddDropout(layer.dropout().rate(), at.Child(layer.dropout(), "dropout"));
      case LayerMessage::kSoftmax:
        return AddSoftmax(layer.softmax().axis(), at.Child(layer.softmax(), "softmax"));
      case LayerMessage::kActivation:
        return Append(at,
                      absl::AsciiStrToLower(proto::Network::Activation_Name(layer.activation())),
                      LayerPlan::OnlyActivation{}, shape_, layer.activation());
      case LayerMessage::KIND_NOT_SET:
        break;
    }
    return at.ErrorAt("",
                      "the layer is empty; give it one of dense, conv, max_pool, average_pool, "
                      "batch_norm, dropout, softmax or activation");
  }

  absl::StatusOr<std::vector<LayerPlan>> Finish(const Located& last) {
    if (layers_.back().Is<LayerPlan::Softmax>()) {
      return last.ErrorAt("", "the last layer must give logits, to which the loss applies softmax");
    }
    if (shape_.pixels() != 1 || shape_.channels != logits_) {
      return last.ErrorAt("", "the last layer gives ", Describe(shape_),
                          " values, but the classes need ", logits_,
                          "; end with `layer { dense {} }`, which has that many");
    }
    if (parameters_ == 0) return last.ErrorAt("", "no layer has parameters to train");
    return std::move(layers_);
  }

 private:
  absl::Status AddDense(const proto::Network::Dense& dense, const Located& at) {
    if (dense.has_units()) KVTRAIN_TRY(at.CheckRange("units", dense.units(), 1, kMaxUnits));
    // A first layer takes the values in the data's own order. With a single channel, flattening
    // would change nothing.
    if (!layers_.empty() && shape_.pixels() > 1 && shape_.channels > 1) {
      KVTRAIN_TRY(Append(at, "flatten", LayerPlan::Flatten{}, {shape_.size()}));
    }
    return Append(at, "fc", LayerPlan::Dense{}, {dense.has_units() ? dense.units() : logits_},
                  dense.activation());
  }

  absl::Status AddConv(const proto::Network::Conv& conv, const Located& at) {
    const Window window{conv.kernel(), conv.stride(), conv.padding()};
    KVTRAIN_TRY(at.CheckRange("channels", conv.channels(), 1, kMaxUnits));
    KVTRAIN_TRY(CheckWindow(window, conv.kernel() - 1, at));
    return Append(at, "conv", Convolution{conv.channels(), window},
                  window.Over(shape_, conv.channels()), conv.activation());
  }

  absl::Status AddPool(Pooling::Kind kind, const proto::Network::Pool& pool, const Located& at) {
    const Window window{pool.kernel(), pool.has_stride() ? pool.stride() : pool.kernel(),
                        pool.padding()};
    KVTRAIN_TRY(CheckWindow(window, pool.kernel() / 2, at));
    return Append(at, "pool", Pooling{kind, window}, window.Over(shape_, shape_.channels));
  }

  absl::Status AddBatchNorm(const proto::Network::BatchNorm& norm, const Located& at) {
    if (!(norm.momentum() >= 0 && norm.momentum() <= 1)) {
      return at.ErrorAt("momentum", "momentum must be from 0 to 1, not ", norm.momentum());
    }
    if (!(norm.epsilon() > 0 && IsFinite(norm.epsilon()))) {
      return at.ErrorAt("epsilon", "epsilon must be finite and above 0, not ", norm.epsilon());
    }
    return Append(at, "bn", BatchNorm{norm.momentum(), norm.epsilon()}, shape_, norm.activation());
  }

  absl::Status AddDropout(float rate, const Located& at) {
    if (rate >= 0 && rate < 1) return Append(at, "dropout", LayerPlan::Dropout{rate}, shape_);
    return at.ErrorAt("rate", "rate must be at least 0 and below 1, not ", rate);
  }

  absl::Status AddSoftmax(uint32_t axis, const Located& at) {
    KVTRAIN_TRY(at.CheckRange("axis", axis, 1, shape_.pixels() == 1 ? 1 : 3));
    return Append(at, "softmax", LayerPlan::Softmax{axis}, shape_);
  }

  absl::Status CheckWindow(const Window& window, uint32_t max_padding, const Located& at) const {
    KVTRAIN_TRY(at.CheckRange("kernel", window.kernel, 1, kMaxWindow));
    KVTRAIN_TRY(at.CheckRange("stride", window.stride, 1, kMaxWindow));
    KVTRAIN_TRY(at.CheckRange("padding", window.padding, 0, max_padding));
    if (shape_.pixels() == 1) {
      return at.ErrorAt("", "this layer needs images with a height and a width, but gets ",
                        shape_.size(), " values in a row");
    }
    if (window.kernel > std::min(shape_.height, shape_.width) + 2 * window.padding) {
      return at.ErrorAt("kernel", "a kernel of ", window.kernel, " does not fit in images of ",
                        Describe(shape_));
    }
    return absl::OkStatus();
  }

  absl::Status Append(const Located& at, const std::string& stem, decltype(LayerPlan::kind) kind,
                      const Shape& output,
                      proto::Network::Activation activation = proto::Network::NONE) {
    LayerPlan layer{absl::StrCat(stem, ++counts_[stem]), kind, shape_, output,
                    static_cast<Activation>(activation)};
    // In doubles, which cannot overflow.
    const auto product = [](const std::vector<uint64_t>& sizes) {
      return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies<double>());
    };
    for (const auto& shape : layer.ParameterShapes()) parameters_ += product(shape);
    if (parameters_ > kMaxParameters) {
      return at.ErrorAt("", "the layers up to here have more than 2^31 parameters");
    }
    for (const Shape& shape : {shape_, output}) {
      if (layer.Is<PrimitiveSpec>() &&
          product({batch_, shape.channels, shape.height, shape.width}) > kMaxBatchValues) {
        return at.ErrorAt("", "a batch of ", batch_, " times ", Describe(shape),
                          " is 2^31 values or more; use a smaller --batch-size");
      }
    }
    shape_ = output;
    layers_.push_back(std::move(layer));
    return absl::OkStatus();
  }

  Shape shape_;
  const size_t logits_;
  const size_t batch_;
  double parameters_ = 0;
  std::map<std::string, int> counts_;
  std::vector<LayerPlan> layers_;
};

}  // namespace

absl::StatusOr<LayerFile> LayerFile::Read(const std::string& path) {
  absl::StatusOr<LineReader> opened = LineReader::Open(path);
  KVTRAIN_TRY(Within(path, opened.status()));
  LineReader& lines = *opened;
  LayerFile file{path};
  for (;;) {
    const absl::StatusOr<std::optional<absl::string_view>> line = lines.Next();
    KVTRAIN_TRY(Within(absl::StrCat(path, ":", lines.line_number()), line.status()));
    if (!*line) return file;
    absl::StrAppend(&file.text, lines.line_number() == 1 ? "" : "\n", **line);
    if (file.text.size() > kMaxFileBytes) {
      return Invalid(path, ": a file of layers may have at most ", kMaxFileBytes >> 20, " MiB");
    }
  }
}

absl::Status LayerFile::CheckSyntax() const {
  proto::Network network;
  Locations locations;
  return Parse(*this, network, locations);
}

absl::StatusOr<NetworkPlan> LayerFile::Plan(const Shape& input, size_t logits, size_t batch) const {
  proto::Network network;
  Locations locations;
  KVTRAIN_TRY(Parse(*this, network, locations));
  const Located whole{name, network, &locations, 1};
  const float smoothing = network.label_smoothing();
  if (!(smoothing >= 0 && smoothing <= 1)) {
    return whole.ErrorAt("label_smoothing", "label_smoothing must be from 0 to 1, not ", smoothing);
  }
  const int count = network.layer_size();
  if (count == 0 || count > kMaxLayers) {
    return Invalid(name, ": it must have from 1 to ", kMaxLayers, " layers, not ", count);
  }
  const auto locate = [&](int i) { return whole.Child(network.layer(i), "layer", i); };
  Planner planner(input, logits, batch);
  for (int i = 0; i < count; ++i) KVTRAIN_TRY(planner.Add(network.layer(i), locate(i)));
  KVTRAIN_ASSIGN(std::vector<LayerPlan> layers, planner.Finish(locate(count - 1)));
  NetworkPlan plan{std::move(layers), smoothing};
  google::protobuf::TextFormat::PrintToString(network, &plan.text);
  return plan;
}

}  // namespace kvtrain
