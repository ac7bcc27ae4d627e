#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

struct csv_parser;

namespace kvtrain {

struct Dialect {
  char delimiter = ',';
  // Criteo's layout has no quotes.
  bool quoted = true;
};

// Cuts lines into records of cells, without the spaces around them.
class Splitter {
 public:
  static constexpr size_t kMaxColumns = 20'000;

  explicit Splitter(Dialect dialect);

  // Takes a line without its ending. Returns false if the record goes on in the next line.
  absl::StatusOr<bool> Add(absl::string_view line);
  bool in_quotes() const { return in_quotes_; }

  // The cells of the last whole record. They are valid until the next call, and as long as its line
  // is.
  const std::vector<absl::string_view>& cells() const { return cells_; }
  bool is_blank() const;

 private:
  void SplitPlainly(absl::string_view line);
  absl::Status StartRecord(absl::string_view line);
  void Reset();
  absl::Status Parse(absl::string_view line, unsigned char options);

  Dialect dialect_;
  std::unique_ptr<csv_parser, void (*)(csv_parser*)> parser_;
  bool in_quotes_ = false;
  size_t record_bytes_ = 0;
  // The cells' text, concatenated, and where each of them ends.
  std::string text_;
  std::vector<size_t> ends_;
  std::vector<absl::string_view> cells_;
};

}  // namespace kvtrain
