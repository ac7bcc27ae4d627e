#include "kvstore/base/id_merger.h"

#include <bit>

namespace kvtrain {

void IdMerger::Reset(size_t count) {
  slots_.assign(std::bit_ceil(2 * count + 1), kEmpty);
  distinct_.clear();
}

}  // namespace kvtrain
