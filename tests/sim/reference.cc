#include "tests/sim/reference.h"

#include <algorithm>
#include <variant>

#include "kernels/cpu/codecs.h"
#include "kernels/cpu/update.h"
#include "tests/kernels/plain_codecs.h"

namespace kvtrain::sim {
namespace {

using Values = std::vector<float>;

// Returns `values` as they are after encoding and decoding, and updates `residual`.
Values Transmit(const Codec& codec, const Values& values, Values& residual) {
  residual.resize(values.size());
  std::vector<std::byte> bytes(EncodedBytes(codec.encoding, values.size()));
  Values received(values.size());
  for (size_t first = 0; first < values.size(); first += ReferenceKey::kChunkValues) {
    const size_t count = std::min(ReferenceKey::kChunkValues, values.size() - first);
    PlainEncode(codec, &values[first], count, &residual[first], bytes.data());
    PlainDecode(codec, bytes.data(), count, {}, &received[first]);
  }
  return received;
}

float ScaleOf(const ReferencePush& push, const std::vector<ReferencePush>& round) {
  double total = 0;
  for (const ReferencePush& each : round) total += each.weight.value_or(0);
  return push.weight ? static_cast<float>(*push.weight / total) : 1;
}

void AddScaled(const Values& term, float scale, Values& sum) {
  const bool first = sum.empty();
  sum.resize(term.size());
  for (size_t i = 0; i < term.size(); ++i)
    sum[i] = first ? term[i] * scale : sum[i] + term[i] * scale;
}

bool HasGradient(const std::vector<ReferencePush>& pushes) {
  return std::any_of(pushes.begin(), pushes.end(), [](auto& push) { return push.gradient; });
}

void TakeStep(const optim::Optimizer& optimizer, uint64_t step, const Values& gradient, bool sparse,
              Values& row) {
  const cpu::RowFormat format{gradient.size(), false, sparse};
  row.resize(gradient.size() + cpu::StateValues(optimizer, format));
  auto* const start = reinterpret_cast<std::byte*>(row.data());
  cpu::Update(optimizer, step, format, gradient.data(), {&start, 1});
}

}  // namespace

ReferenceKey::ReferenceKey(const Values& first, const Codec& codec)
    : codec_(CompressesReplies(codec.encoding) && first.size() < 1024 ? Codec{} : codec),
      row_(first),
      visible_(first) {}

void ReferenceKey::Round(const std::vector<ReferencePush>& pushes,
                         const std::optional<optim::Optimizer>& optimizer) {
  if (!HasGradient(pushes)) return;
  Codec pushed = codec_;
  pushed.for_adaptive_optimizer = !optimizer || !std::holds_alternative<optim::SGD>(*optimizer);
  Values sum;
  for (const ReferencePush& push : pushes) {
    if (!push.gradient) continue;
    AddScaled(Transmit(pushed, *push.gradient, residuals_[push.rank]), ScaleOf(push, pushes), sum);
  }
  if (optimizer) {
    TakeStep(*optimizer, ++steps_, sum, /*sparse=*/false, row_);
  } else {
    row_ = sum;
  }

  Values no_residual;
  if (codec_.encoding == Encoding::kTwoBit) {
    visible_ = exact();
  } else if (!CompressesReplies(codec_.encoding) || !optimizer) {
    visible_ = Transmit(pushed, exact(), sum_residual_);
  } else {
    Values difference = exact();
    AddScaled(visible_, -1, difference);
    Values sent = Transmit(codec_, difference, no_residual);
    if (codec_.encoding == Encoding::kTwoBitAuto && pushed.for_adaptive_optimizer) {
      for (float& value : sent) value = ToFloat(ToBFloat16(cpu::kLookaheadGain * value));
    }
    AddScaled(sent, 1, visible_);
  }
}

void ReferenceTable::Round(const std::vector<ReferencePush>& pushes,
                           const optim::Optimizer& optimizer) {
  if (!HasGradient(pushes)) return;
  ++steps_;
  std::map<uint64_t, Values> sums;
  for (const ReferencePush& push : pushes) {
    std::map<uint64_t, Values> merged;
    for (size_t i = 0; push.gradient && i < push.ids.size(); ++i) {
      const float* row = push.gradient->data() + i * dim_;
      AddScaled({row, row + dim_}, 1, merged[push.ids[i]]);
    }
    for (const auto& [id, row] : merged) AddScaled(row, ScaleOf(push, pushes), sums[id]);
  }
  for (const auto& [id, sum] : sums) TakeStep(optimizer, steps_, sum, /*sparse=*/true, rows_[id]);
}

Values ReferenceTable::Rows(const std::vector<uint64_t>& ids) const {
  Values rows(ids.size() * dim_);
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto found = rows_.find(ids[i]);
    if (found != rows_.end()) std::copy_n(found->second.begin(), dim_, &rows[i * dim_]);
  }
  return rows;
}

}  // namespace kvtrain::sim
