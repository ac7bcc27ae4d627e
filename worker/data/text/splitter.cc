#include "worker/data/text/splitter.h"

#include <csv.h>
#include <iconv.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/line_reader.h"

namespace kvtrain {
namespace {

// libcsv's buffer grows by this much at a time.
constexpr size_t kCellBlockBytes = 64 << 10;

void FreeParser(csv_parser* parser) {
  csv_free(parser);
  delete parser;
}

bool IsUtf8(absl::string_view line) {
  if ((std::accumulate(line.begin(), line.end(), char{0}, std::bit_or<char>()) & 0x80) == 0)
    return true;
  thread_local const std::unique_ptr<void, int (*)(iconv_t)> converter(iconv_open("UTF-8", "UTF-8"),
                                                                       iconv_close);
  std::string copy(line.size(), '\0');
  char* in = const_cast<char*>(line.data());
  char* out = copy.data();
  size_t in_left = line.size();
  size_t out_left = line.size();
  return iconv(converter.get(), &in, &in_left, &out, &out_left) != static_cast<size_t>(-1);
}

absl::Status CheckText(absl::string_view line) {
  if (absl::StrContains(line, '\0')) {
    return Invalid("the line holds a zero byte, so the file is binary, or needs --encoding utf-16");
  }
  return IsUtf8(line)
             ? absl::OkStatus()
             : Invalid("the line is not UTF-8; name the file's encoding, as in --encoding cp1252");
}

}  // namespace

Splitter::Splitter(Dialect dialect) : dialect_(dialect), parser_(new csv_parser, FreeParser) {
  csv_init(parser_.get(), 0);
  csv_set_delim(parser_.get(), dialect.delimiter);
  csv_set_blk_size(parser_.get(), kCellBlockBytes);
}

absl::StatusOr<bool> Splitter::Add(absl::string_view line) {
  KVTRAIN_TRY(CheckText(line));
  cells_.clear();
  if (!dialect_.quoted) {
    SplitPlainly(line);
  } else if (in_quotes_) {
    KVTRAIN_TRY(Parse(line, CSV_STRICT));
  } else if (!absl::StripAsciiWhitespace(line).empty()) {
    KVTRAIN_TRY(StartRecord(line));
  }
  if (cells_.size() > kMaxColumns) return Invalid("there are more than ", kMaxColumns, " columns");
  for (absl::string_view& cell : cells_) cell = TrimmedCell(cell);
  return !in_quotes_;
}

void Splitter::SplitPlainly(absl::string_view line) {
  if (line.empty()) return;
  // The delimiters are found without a branch, since the lengths of cells cannot be predicted.
  ends_.resize(std::min(line.size(), kMaxColumns) + 2);
  size_t* const ends = ends_.data();
  const char delimiter = dialect_.delimiter;
  size_t count = 0;
  for (size_t i = 0; i < line.size() && count <= kMaxColumns; ++i) {
    ends[count] = i;
    count += line[i] == delimiter ? 1 : 0;
  }
  ends[count] = line.size();
  cells_.resize(count + 1);
  for (size_t i = 0, start = 0; i <= count; start = ends[i++] + 1) {
    cells_[i] = {line.data() + start, ends[i] - start};
  }
}

// Stray quotes, as in `5" disk` and `"Jaws" is great`, are taken literally. So only a record that
// keeps the rules of quoting may span lines, or it would swallow others.
absl::Status Splitter::StartRecord(absl::string_view line) {
  KVTRAIN_TRY(Parse(line, 0));
  if (!in_quotes_) return absl::OkStatus();
  Reset();
  if (Parse(line, CSV_STRICT).ok()) return absl::OkStatus();
  Reset();
  SplitPlainly(line);
  return absl::OkStatus();
}

void Splitter::Reset() {
  csv_fini(parser_.get(), nullptr, nullptr, nullptr);
  in_quotes_ = false;
}

absl::Status Splitter::Parse(absl::string_view line, unsigned char options) {
  csv_set_opts(parser_.get(), options);
  if (!in_quotes_) {
    text_.clear();
    ends_.clear();
    record_bytes_ = 0;
  }
  if (record_bytes_ += line.size() + 1; record_bytes_ > LineReader::kMaxLineBytes + 1) {
    return Invalid("a quote is not closed within ", LineReader::kMaxLineBytes >> 20, " MiB");
  }

  const auto on_cell = [](void* cell, size_t size, void* splitter) {
    auto& self = *static_cast<Splitter*>(splitter);
    if (self.ends_.size() > kMaxColumns) return;
    if (size > 0) self.text_.append(static_cast<const char*>(cell), size);
    self.ends_.push_back(self.text_.size());
  };
  const auto on_record = [](int /*ending*/, void* splitter) {
    static_cast<Splitter*>(splitter)->in_quotes_ = false;
  };
  in_quotes_ = true;
  for (const absl::string_view piece : {line, absl::string_view("\n")}) {
    if (csv_parse(parser_.get(), piece.data(), piece.size(), on_cell, on_record, this) !=
        piece.size()) {
      return Invalid("a quote is not closed, or one within quotes is not doubled");
    }
  }
  for (size_t i = 0, start = 0; !in_quotes_ && i < ends_.size(); start = ends_[i++]) {
    cells_.emplace_back(text_.data() + start, ends_[i] - start);
  }
  return absl::OkStatus();
}

bool Splitter::is_blank() const {
  return std::all_of(cells_.begin(), cells_.end(),
                     [](absl::string_view cell) { return cell.empty(); });
}

}  // namespace kvtrain
