#include "worker/data/tabular/delimited_layout.h"

#include <algorithm>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/numbers.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {
namespace {

// The header, or the first record, must be among this many lines with text.
constexpr size_t kMaxLeadingLines = 50;
constexpr absl::string_view kDelimiters = ",;\t|";

// A line split into cells, as a candidate for the header or the first record.
struct Candidate {
  size_t filled() const {
    return absl::c_count_if(cells, [](auto& cell) { return !cell.empty(); });
  }

  Names cells;
  size_t lines = 0;
  // A quote is not closed among the opening lines, so these are only its first cells.
  bool unfinished = false;
};

struct Line {
  bool is_blank() const { return text.find_first_not_of(" \t,;|") == std::string::npos; }

  std::string text;
  LineReader::Bookmark start;
  LineReader::Bookmark end;
};

// Splits the record that starts at the first of `lines`. Errors are about that line.
absl::StatusOr<Candidate> SplitRecord(std::span<const Line> lines, char delimiter) {
  Splitter splitter({delimiter});
  Candidate candidate{.unfinished = true};
  while (candidate.unfinished && candidate.lines < lines.size()) {
    const absl::StatusOr<bool> whole = splitter.Add(lines[candidate.lines++].text);
    if (!whole.ok())
      return candidate.lines == 1 ? whole.status() : SplitRecord(lines.first(1), delimiter);
    candidate.unfinished = !*whole;
  }
  if (candidate.unfinished) KVTRAIN_TRY(splitter.Add("\"").status());
  for (const absl::string_view cell : splitter.cells()) candidate.cells.push_back(NormalName(cell));
  return candidate;
}

absl::StatusOr<std::vector<Line>> ReadLeadingLines(const std::string& path,
                                                   const std::string& encoding) {
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    return Invalid(path, ": a table is read more than once, so it cannot be a pipe or a device");
  }
  absl::StatusOr<LineReader> reader = LineReader::Open(path, encoding, {}, {.keeps_marks = true});
  KVTRAIN_TRY(Within(path, reader.status()));
  std::vector<Line> lines;
  for (size_t bytes = 0; lines.size() < kMaxLeadingLines && bytes < LineReader::kMaxLineBytes;) {
    const LineReader::Bookmark start = reader->Mark();
    const absl::StatusOr<std::optional<absl::string_view>> line = reader->Next();
    KVTRAIN_TRY(Within(absl::StrCat(path, ":", reader->line_number()), line.status()));
    if (!*line) break;
    lines.push_back({std::string(**line), start, reader->Mark()});
    if (lines.back().is_blank()) lines.pop_back();
    bytes += (*line)->size();
  }
  return lines;
}

size_t WidthWithoutPadding(const Names& cells) {
  return cells.rend() -
         std::find_if(cells.rbegin(), cells.rend(), [](auto& cell) { return !cell.empty(); });
}

// Looks through the opening lines for where the table starts.
class LayoutFinder {
 public:
  LayoutFinder(std::string path, const LayoutHints& hints, std::vector<Line> lines)
      : path_(std::move(path)),
        hints_(hints),
        lines_(std::move(lines)),
        delimiters_(hints.delimiter ? std::string(1, *hints.delimiter) : std::string(kDelimiters)) {
  }

  absl::StatusOr<Layout> Find() {
    if (lines_.empty()) return Layout{path_};
    // A title may hold the label's name too, but the lines after it do not fit it.
    std::optional<Layout> fallback;
    for (size_t i = 0; i < lines_.size(); ++i) {
      bool could_be_title = true;
      for (const char delimiter : delimiters_) {
        KVTRAIN_ASSIGN(const Candidate candidate, CandidateAt(i, delimiter));
        if (IsHeader(candidate)) {
          Layout layout{path_,
                        {delimiter},
                        candidate.cells,
                        /*has_header=*/true,
                        i,
                        lines_[i + candidate.lines - 1].end};
          layout.names.resize(WidthWithoutPadding(candidate.cells));
          if (FollowsRecords(i, layout)) return NothingFound(0, 1);
          if (FitsAt(i + candidate.lines, layout)) return layout;
          if (!fallback) fallback = std::move(layout);
        } else if (const Names* names = fallback ? nullptr : NamesOfRecord(candidate)) {
          const bool criteo = delimiter == '\t' && absl::c_linear_search(*names, "c26") &&
                              absl::c_linear_search(*names, "i13");
          return Layout{path_, {delimiter, !criteo}, *names, /*has_header=*/false,
                        i,     lines_[i].start};
        }
        could_be_title &= !IsNearlyRecord(candidate);
      }
      // Skipping the line would lose a record.
      if (!could_be_title && !fallback) return NothingFound(i, i + 1);
    }
    if (fallback) return *fallback;
    return NothingFound(0, std::min<size_t>(lines_.size(), 5));
  }

 private:
  absl::StatusOr<Candidate> CandidateAt(size_t index, char delimiter) const {
    absl::StatusOr<Candidate> candidate = SplitRecord(std::span(lines_).subspan(index), delimiter);
    KVTRAIN_TRY(Within(Location(index), candidate.status()));
    return candidate;
  }

  std::string Location(size_t index) const {
    return absl::StrCat(path_, ":", lines_[index].end.lines_before);
  }

  bool IsHeader(const Candidate& candidate) const {
    absl::flat_hash_set<std::string> cells;
    for (const std::string& cell : candidate.cells) cells.insert(Folded(cell));
    return !candidate.unfinished && absl::c_any_of(hints_.header_has, [&](const Names& names) {
      return candidate.filled() >= 1 && absl::c_all_of(names, [&](const std::string& name) {
               return cells.contains(Folded(name));
             });
    });
  }

  // Whether lines as full as this header come before it. It is then a record that happens to hold
  // the label's name.
  bool FollowsRecords(size_t index, const Layout& layout) const {
    size_t full = 0;
    for (size_t i = 0; i < index; ++i) {
      const absl::StatusOr<Candidate> candidate = CandidateAt(i, layout.dialect.delimiter);
      full +=
          candidate.ok() && layout.names.size() > 1 && candidate->filled() == layout.names.size()
              ? 1
              : 0;
    }
    return full > (layout.names.size() == 2 ? 3 : 1);
  }

  bool FitsAt(size_t index, const Layout& layout) const {
    if (index == lines_.size()) return true;
    const absl::StatusOr<Candidate> next = CandidateAt(index, layout.dialect.delimiter);
    const size_t width = layout.names.size();
    return next.ok() && !IsHeader(*next) && WidthWithoutPadding(next->cells) <= width &&
           (next->unfinished || next->cells.size() >= width);
  }

  // A spreadsheet pads a title with empty cells, to the width of the table.
  const Names* NamesOfRecord(const Candidate& candidate) const {
    for (const Names& names : hints_.without_header) {
      const bool fits = candidate.unfinished
                            ? candidate.cells.size() <= names.size() && candidate.cells.size() > 1
                            : candidate.cells.size() == names.size();
      const bool padded_title = names.size() > 2 && WidthWithoutPadding(candidate.cells) == 1 &&
                                !ParseNumber(candidate.cells.front());
      if (fits && !padded_title && !IsOtherHeader(candidate, names)) return &names;
    }
    return nullptr;
  }

  // Whether the line is a header that has only some of `names`. One matching letter may be a value.
  static bool IsOtherHeader(const Candidate& candidate, const Names& names) {
    size_t letters = 0;
    for (size_t i = 0; i < candidate.cells.size(); ++i)
      letters += candidate.cells[i] == names[i] ? names[i].size() : 0;
    return letters > 1;
  }

  bool IsNearlyRecord(const Candidate& candidate) const {
    return absl::c_any_of(hints_.without_header, [&](const Names& names) {
      return candidate.filled() > 1 && 2 * candidate.cells.size() > names.size();
    });
  }

  absl::Status NothingFound(size_t first, size_t end) const {
    // The line with most cells is the likeliest to be meant.
    Candidate widest;
    size_t index = first;
    for (size_t i = first; i < end; ++i) {
      for (const char delimiter : delimiters_) {
        const absl::StatusOr<Candidate> candidate = CandidateAt(i, delimiter);
        if (!candidate.ok() || candidate->cells.size() <= widest.cells.size()) continue;
        widest = *candidate;
        index = i;
      }
    }
    std::string message =
        absl::StrCat("the line, ", Quoted(absl::StrJoin(widest.cells, ", ")), ", has ",
                     widest.cells.size(), " cells and is neither the header nor a record");
    const Names& wanted = hints_.header_has.front();
    const auto lacking = absl::c_find_if(
        wanted, [&](auto& name) { return !absl::c_linear_search(widest.cells, name); });
    if (lacking != wanted.end() && hints_.without_header.size() != 1)
      absl::StrAppend(&message, "; no header has the column ", Quoted(*lacking));
    if (!hints_.without_header.empty()) {
      absl::StrAppend(&message, "; a file without a header needs ",
                      hints_.without_header.front().size(), " cells");
    }
    return Invalid(Location(index), ": ", message, "; ", hints_.remedy);
  }

  const std::string path_;
  const LayoutHints& hints_;
  const std::vector<Line> lines_;
  const std::string delimiters_;
};

}  // namespace

absl::StatusOr<Layout> FindDelimitedLayout(const std::string& path, const LayoutHints& hints) {
  KVTRAIN_ASSIGN(std::vector<Line> lines, ReadLeadingLines(path, hints.encoding));
  return LayoutFinder(path, hints, std::move(lines)).Find();
}

}  // namespace kvtrain
