#include "kernels/ops/sparse_algebra.h"

#include <optional>

#include "absl/strings/str_cat.h"

namespace kvtrain {
namespace {

using Rule = ops::FindViolation::Rule;

// Looks into arrays on a device, and words what it finds.
class FormatCheck {
 public:
  FormatCheck(Compute& compute, const char* subject)
      : compute_(compute), subject_(subject), first_(compute.device(), 1) {}

  std::optional<size_t> Find(ops::FindViolation search) {
    uint64_t first = search.count;
    first_.Upload(&first, 1);
    search.first = first_.data();
    compute_.Run(search);
    first_.Download(1, &first);
    return first < search.count ? std::optional(first) : std::nullopt;
  }

  uint64_t Read(const uint64_t* number) {
    uint64_t value = 0;
    compute_.device().Download(number, sizeof(value), &value);
    return value;
  }

  size_t RowOf(const Csr& matrix, size_t entry) {
    return Find({Rule::kBelowBound, matrix.offsets, matrix.rows + 1, entry + 1}).value_or(1) - 1;
  }

  // What was read from a device that has failed means nothing.
  absl::Status Passed() {
    const std::string error = compute_.device().Error();
    return error.empty() ? absl::OkStatus() : absl::InternalError("the device failed: " + error);
  }

  template <typename... Pieces>
  absl::Status Failed(const Pieces&... pieces) {
    absl::Status status = Passed();
    status.Update(absl::InvalidArgumentError(absl::StrCat("bad ", subject_, ": ", pieces...)));
    return status;
  }

 private:
  Compute& compute_;
  const char* subject_;
  DeviceArray<uint64_t> first_;
};

}  // namespace

void TransposedCsr::Assign(const Csr& matrix) {
  compute_.GroupIds(matrix.columns, matrix.entries, groups_);
  columns_.Reserve(compute_.device(), matrix.entries);
  values_.Reserve(compute_.device(), matrix.entries);
  compute_.Run(
      ops::GatherEntries{matrix, groups_.positions.data(), columns_.data(), values_.data()});
  transposed_ = {groups_.count, matrix.entries, groups_.offsets.data(), columns_.data(),
                 values_.data()};
}

void TransposedCsr::MultiplyToRowSparse(const Rows& right, float* out) {
  compute_.Run(ops::SparseProduct{transposed_, right, out});
}

void TransposedCsr::MultiplyToDense(const Rows& right, size_t rows, float* out) {
  compute_.Run(ops::Fill{0, rows * right.width, out});
  compute_.Run(ops::SparseProduct{transposed_, right, out, ids()});
}

void MergeRows(Compute& compute, const uint64_t* ids, const Rows& rows, IdGroups& groups,
               float* out) {
  compute.GroupIds(ids, rows.count, groups);
  const Csr occurrences{groups.count, rows.count, groups.offsets.data(), groups.positions.data()};
  compute.Run(ops::SparseProduct{occurrences, rows, out});
}

absl::Status CheckCsr(Compute& compute, const Csr& matrix, const CsrLengths& lengths) {
  FormatCheck check(compute, "CSR matrix");
  if (lengths.offsets == 0 || lengths.offsets - 1 != matrix.rows) {
    return check.Failed(lengths.offsets, " offsets for ", matrix.rows, " rows");
  }
  if (lengths.values != matrix.entries) {
    return check.Failed(matrix.entries, " indices for ", lengths.values, " values");
  }
  if (const uint64_t start = check.Read(matrix.offsets); start != 0) {
    return check.Failed("offsets start at ", start, ", not 0");
  }
  if (const auto fall = check.Find({Rule::kNonDecreasing, matrix.offsets, lengths.offsets})) {
    return check.Failed("offsets fall in row ", *fall - 1);
  }
  if (const uint64_t end = check.Read(matrix.offsets + matrix.rows); end != matrix.entries) {
    return check.Failed("offsets end at ", end, ", not ", matrix.entries);
  }
  if (const auto entry =
          check.Find({Rule::kBelowBound, matrix.columns, matrix.entries, lengths.columns})) {
    return check.Failed("column ", check.Read(matrix.columns + *entry), " in row ",
                        check.RowOf(matrix, *entry), " is not below ", lengths.columns);
  }
  if (const auto entry =
          check.Find({Rule::kIncreasing, matrix.columns, matrix.entries, 0, matrix})) {
    return check.Failed("columns do not rise in row ", check.RowOf(matrix, *entry));
  }
  return check.Passed();
}

absl::Status CheckRowSparse(Compute& compute, const Rows& rows, size_t values, size_t all_rows) {
  FormatCheck check(compute, "row-sparse matrix");
  if (values != rows.count * rows.width) {
    return check.Failed(values, " values for ", rows.count, " rows of ", rows.width);
  }
  if (const auto place = check.Find({Rule::kBelowBound, rows.ids, rows.count, all_rows})) {
    return check.Failed("id ", check.Read(rows.ids + *place), " is not below ", all_rows);
  }
  if (const auto place = check.Find({Rule::kIncreasing, rows.ids, rows.count})) {
    return check.Failed("ids do not rise at position ", *place);
  }
  return check.Passed();
}

}  // namespace kvtrain
