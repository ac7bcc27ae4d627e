#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace kvtrain::serve {

// What a request's path asks for.
struct Route {
  enum class Kind : uint8_t {
    kLive,
    kReady,
    kServerMetadata,
    kModels,
    kModelMetadata,
    kModelReady,
    kInfer,
    kPredict,
    kTables,
    kLookup,
    kMetrics,
    kUnknown,
  };

  static Route Of(absl::string_view path);
  // For metrics.
  static const char* LabelOf(Kind kind);

  // The others take GET.
  bool takes_post() const {
    return kind == Kind::kInfer || kind == Kind::kPredict || kind == Kind::kLookup;
  }
  bool names_model() const {
    return kind == Kind::kModelMetadata || kind == Kind::kModelReady || kind == Kind::kInfer;
  }

  Kind kind = Kind::kUnknown;
  // Of the model or the table.
  std::string name;
  std::optional<std::string> version;
};

}  // namespace kvtrain::serve
