#include "kvstore/job/compression_names.h"

#include "kvstore/base/status.h"

namespace kvtrain {

std::string ListCompressionNames() {
  std::string names = kCompressions.front().name;
  for (size_t i = 1; i < kCompressions.size(); ++i) {
    absl::StrAppend(&names, i + 1 < kCompressions.size() ? ", " : " or ", kCompressions[i].name);
  }
  return names;
}

absl::StatusOr<Compression> Compression::named(std::string_view name, float threshold) {
  for (size_t i = 0; i < kCompressions.size(); ++i) {
    if (name != kCompressions[i].name) continue;
    return Compression{static_cast<Type>(i), threshold, -threshold};
  }
  return Invalid("unknown compression ", Quoted(name), "; use ", ListCompressionNames());
}

}  // namespace kvtrain
