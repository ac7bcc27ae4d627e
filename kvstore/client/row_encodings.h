#pragma once

#include "kvstore/client/key.h"

namespace kvtrain {

// How a key's rows travel in each direction.
struct RowEncodings {
  Encoding push;
  Encoding pull;
};

inline RowEncodings RowEncodingsOf(const Key& key) {
  using Type = Compression::Type;
  const Type type = key.layout.table_widths().empty() ? Type::kNone : key.compression().type;
  // topk needs error feedback, which rows do not have.
  if (type == Type::kTwoBitAuto || type == Type::kTopK) {
    return {Encoding::kTernaryRow, Encoding::kBFloat16};
  }
  if (type == Type::kBFloat16) return {Encoding::kBFloat16, Encoding::kBFloat16};
  if (type == Type::kFloat16) return {Encoding::kFloat16, Encoding::kFloat16};
  return {key.layout.working().encoding, WholeEncoding(key.layout.dtype())};
}

}  // namespace kvtrain
