#include "kernels/ops/sparse_algebra.h"

#include "absl/strings/str_cat.h"

namespace kvtrain {
namespace {

using Rule = ops::FindViolation::Rule;

// Searches and reads arrays on a device, for a check of their format.
class FormatCheck {
 public:
  explicit FormatCheck(KernelRunner& runner) : runner_(runner), first_(runner.device(), 1) {}

  std::optional<size_t> Find(ops::FindViolation search) {
    uint64_t first = search.count;
    first_.Upload(&first, 1);
    search.first = first_.data();
    runner_.Run(search);
    first_.Download(1, &first);
    return first < search.count ? std::optional(first) : std::nullopt;
  }

  std::optional<size_t> FindOutOfRange(const uint64_t* numbers, size_t count,
                                       std::optional<size_t> bound) {
    return bound ? Find({Rule::kBelowBound, numbers, count, *bound}) : std::nullopt;
  }

  // Signed, so that an error shows a negative index as the caller wrote it.
  int64_t Read(const uint64_t* number) {
    int64_t value = 0;
    runner_.device().Download(number, sizeof(value), &value);
    return value;
  }

  size_t RowOf(const Csr& matrix, size_t entry) {
    return FindOutOfRange(matrix.offsets, matrix.rows + 1, entry + 1).value_or(1) - 1;
  }

  // The device's own failure comes first, since what was read from it then means nothing.
  template <typename... Pieces>
  absl::Status Failed(const Pieces&... pieces) {
    absl::Status status = AwaitKernels(runner_);
    status.Update(absl::InvalidArgumentError(absl::StrCat(pieces...)));
    return status;
  }

 private:
  KernelRunner& runner_;
  DeviceArray<uint64_t> first_;
};

}  // namespace

void TransposedCsr::Assign(const Csr& matrix) {
  runner_.GroupIds(matrix.columns, matrix.entries, groups_);
  columns_.Reserve(runner_.device(), matrix.entries);
  values_.Reserve(runner_.device(), matrix.entries);
  runner_.Run(
      ops::GatherEntries{matrix, groups_.positions.data(), columns_.data(), values_.data()});
  transposed_ = {groups_.count, matrix.entries, groups_.offsets.data(), columns_.data(),
                 values_.data()};
}

void TransposedCsr::MultiplyToRowSparse(const Rows& right, float* out) {
  sums_.Run(ops::SparseProduct{transposed_, right, out});
}

void TransposedCsr::MultiplyToDense(const Rows& right, size_t rows, float* out) {
  runner_.Run(ops::Fill{0, rows * right.width, out});
  sums_.Run(ops::SparseProduct{transposed_, right, out, ids()});
}

void CoalesceRows(KernelRunner& runner, const IdGroups& groups, const Rows& rows, float* out) {
  const Csr occurrences{groups.count, rows.count, groups.offsets.data(), groups.positions.data()};
  RowSums(runner).Run(ops::SparseProduct{occurrences, rows, out});
}

absl::Status CheckCsr(KernelRunner& runner, const Csr& matrix, const CsrFormat& format) {
  FormatCheck check(runner);
  if (format.offsets == 0 || format.offsets - 1 != matrix.rows) {
    return check.Failed("there are ", format.offsets, " offsets for ", matrix.rows, " rows");
  }
  if (format.values != matrix.entries) {
    return check.Failed("there are ", matrix.entries, " indices for ", format.values, " values");
  }
  if (const int64_t start = check.Read(matrix.offsets); start != 0) {
    return check.Failed("the offsets start at ", start, ", not 0");
  }
  if (const auto row = check.FindOutOfRange(matrix.offsets, format.offsets, matrix.entries + 1)) {
    return check.Failed("offset ", check.Read(matrix.offsets + *row), " is out of range for ",
                        matrix.entries, " indices");
  }
  if (const auto row = check.Find({Rule::kNonDecreasing, matrix.offsets, format.offsets})) {
    return check.Failed("the offsets decrease in row ", *row - 1);
  }
  if (const size_t end = check.Read(matrix.offsets + matrix.rows); end != matrix.entries) {
    return check.Failed("the offsets end at ", end, ", but there are ", matrix.entries, " indices");
  }
  if (const auto entry = check.FindOutOfRange(matrix.columns, matrix.entries, format.columns)) {
    return check.Failed("index ", check.Read(matrix.columns + *entry), " in row ",
                        check.RowOf(matrix, *entry), " is out of range for size ",
                        format.columns.value_or(0));
  }
  if (!format.canonical) return AwaitKernels(runner);
  if (const auto entry =
          check.Find({Rule::kIncreasing, matrix.columns, matrix.entries, 0, matrix})) {
    return check.Failed("the indices of row ", check.RowOf(matrix, *entry),
                        " are not sorted and unique");
  }
  return AwaitKernels(runner);
}

absl::Status CheckRowSparse(KernelRunner& runner, const Rows& rows,
                            std::optional<size_t> all_rows) {
  FormatCheck check(runner);
  if (const auto position = check.FindOutOfRange(rows.ids, rows.count, all_rows)) {
    return check.Failed("id ", check.Read(rows.ids + *position), " is out of range for ",
                        all_rows.value_or(0), " rows");
  }
  if (const auto position = check.Find({Rule::kIncreasing, rows.ids, rows.count})) {
    return check.Failed("the ids are not sorted and unique at position ", *position);
  }
  return AwaitKernels(runner);
}

absl::Status AwaitKernels(KernelRunner& runner) {
  runner.device().Synchronize();
  const std::string error = runner.device().Error();
  return error.empty() ? absl::OkStatus() : absl::InternalError("the device failed: " + error);
}

}  // namespace kvtrain
