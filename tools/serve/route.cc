#include "tools/serve/route.h"

#include <array>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "worker/data/text/cells.h"

namespace kvtrain::serve {
namespace {

// `path` is NAME[/versions/VERSION][/ready|/infer].
Route RouteOfModel(absl::string_view path) {
  const std::vector<absl::string_view> parts = absl::StrSplit(path, '/');
  Route route{Route::Kind::kModelMetadata, PercentDecoded(parts[0])};
  size_t used = 1;
  if (parts.size() >= 3 && parts[1] == "versions") {
    route.version = PercentDecoded(parts[2]);
    used = 3;
  }
  if (parts.size() == used) return route;
  if (parts.size() > used + 1 || (parts[used] != "ready" && parts[used] != "infer")) return {};
  route.kind = parts[used] == "ready" ? Route::Kind::kModelReady : Route::Kind::kInfer;
  return route;
}

}  // namespace

Route Route::Of(absl::string_view path) {
  constexpr std::array<std::pair<absl::string_view, Kind>, 7> kFixed = {{
      {"/predict", Kind::kPredict},
      {"/v2/health/live", Kind::kLive},
      {"/v2/health/ready", Kind::kReady},
      {"/v2", Kind::kServerMetadata},
      {"/v2/models", Kind::kModels},
      {"/tables", Kind::kTables},
      {"/metrics", Kind::kMetrics},
  }};
  absl::ConsumeSuffix(&path, "/");
  for (const auto& [fixed, kind] : kFixed) {
    if (path == fixed) return {kind};
  }
  if (absl::ConsumePrefix(&path, "/v2/models/")) return RouteOfModel(path);
  // A table's name may have slashes.
  if (absl::ConsumePrefix(&path, "/tables/") && absl::ConsumeSuffix(&path, "/lookup"))
    return {Kind::kLookup, PercentDecoded(path)};
  return {};
}

const char* Route::LabelOf(Kind kind) {
  constexpr std::array kLabels = {"live",  "ready",   "metadata", "metadata", "metadata", "ready",
                                  "infer", "predict", "metadata", "lookup",   "metrics",  "other"};
  static_assert(kLabels.size() == static_cast<size_t>(Kind::kUnknown) + 1);
  return kLabels[static_cast<size_t>(kind)];
}

}  // namespace kvtrain::serve
