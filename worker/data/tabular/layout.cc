#include "worker/data/tabular/layout.h"

#include <algorithm>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/numbers.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {
namespace {

// The header, or the first record, must be among this many lines with text.
constexpr size_t kMaxOpeningLines = 50;
constexpr absl::string_view kDelimiters = ",;\t|";

// A record that may be the header, or the first.
struct Cut {
  size_t filled() const {
    return absl::c_count_if(cells, [](auto& cell) { return !cell.empty(); });
  }

  Names cells;
  size_t lines = 0;
  // A quote is not closed among the opening lines, so these are only its first cells.
  bool goes_on = false;
};

struct Line {
  bool is_blank() const { return text.find_first_not_of(" \t,;|") == std::string::npos; }

  std::string text;
  LineReader::Bookmark start;
  LineReader::Bookmark end;
};

// Errors are about the first of `lines`.
absl::StatusOr<Cut> CutRecord(std::span<const Line> lines, char delimiter) {
  Splitter splitter({delimiter});
  Cut cut{.goes_on = true};
  while (cut.goes_on && cut.lines < lines.size()) {
    const absl::StatusOr<bool> whole = splitter.Add(lines[cut.lines++].text);
    if (!whole.ok()) return cut.lines == 1 ? whole.status() : CutRecord(lines.first(1), delimiter);
    cut.goes_on = !*whole;
  }
  if (cut.goes_on) KVTRAIN_TRY(splitter.Add("\"").status());
  for (const absl::string_view cell : splitter.cells()) cut.cells.push_back(NormalName(cell));
  return cut;
}

absl::StatusOr<std::vector<Line>> ReadOpening(const std::string& path,
                                              const std::string& encoding) {
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    return Invalid(path, ": a table is read more than once, so it cannot be a pipe or a device");
  }
  absl::StatusOr<LineReader> reader = LineReader::Open(path, encoding, {}, /*keeps_marks=*/true);
  KVTRAIN_TRY(Within(path, reader.status()));
  std::vector<Line> lines;
  for (size_t bytes = 0; lines.size() < kMaxOpeningLines && bytes < LineReader::kMaxLineBytes;) {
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
class Finder {
 public:
  Finder(std::string path, const LayoutHints& hints, std::vector<Line> lines)
      : path_(std::move(path)),
        hints_(hints),
        lines_(std::move(lines)),
        delimiters_(hints.delimiter ? std::string(1, *hints.delimiter) : std::string(kDelimiters)) {
  }

  absl::StatusOr<Layout> Find() {
    if (lines_.empty()) return Layout{path_};
    // A title may hold the label's name too, but the lines after it do not fit it.
    std::optional<Layout> doubtful;
    for (size_t i = 0; i < lines_.size(); ++i) {
      bool could_be_title = true;
      for (const char delimiter : delimiters_) {
        KVTRAIN_ASSIGN(const Cut cut, CutAt(i, delimiter));
        if (IsHeader(cut)) {
          Layout layout{
              path_, {delimiter}, cut.cells, /*has_header=*/true, i, lines_[i + cut.lines - 1].end};
          layout.names.resize(WidthWithoutPadding(cut.cells));
          if (FollowsRecords(i, layout)) return NothingFound(0, 1);
          if (FitsAt(i + cut.lines, layout)) return layout;
          if (!doubtful) doubtful = std::move(layout);
        } else if (const Names* names = doubtful ? nullptr : NamesOfRecord(cut)) {
          const bool criteo = delimiter == '\t' && absl::c_linear_search(*names, "c26") &&
                              absl::c_linear_search(*names, "i13");
          return Layout{path_, {delimiter, !criteo}, *names, /*has_header=*/false,
                        i,     lines_[i].start};
        }
        could_be_title &= !IsNearlyRecord(cut);
      }
      // Passing over it would lose a record.
      if (!could_be_title && !doubtful) return NothingFound(i, i + 1);
    }
    if (doubtful) return *doubtful;
    return NothingFound(0, std::min<size_t>(lines_.size(), 5));
  }

 private:
  absl::StatusOr<Cut> CutAt(size_t index, char delimiter) const {
    absl::StatusOr<Cut> cut = CutRecord(std::span(lines_).subspan(index), delimiter);
    KVTRAIN_TRY(Within(Place(index), cut.status()));
    return cut;
  }

  std::string Place(size_t index) const {
    return absl::StrCat(path_, ":", lines_[index].end.lines_before);
  }

  bool IsHeader(const Cut& cut) const {
    absl::flat_hash_set<std::string> cells;
    for (const std::string& cell : cut.cells) cells.insert(Folded(cell));
    return !cut.goes_on && absl::c_any_of(hints_.header_has, [&](const Names& names) {
      return cut.filled() >= 1 && absl::c_all_of(names, [&](const std::string& name) {
               return cells.contains(Folded(name));
             });
    });
  }

  // Lines as full as the header are no title: it is a record that happens to hold the label's name.
  bool FollowsRecords(size_t index, const Layout& layout) const {
    size_t full = 0;
    for (size_t i = 0; i < index; ++i) {
      const absl::StatusOr<Cut> cut = CutAt(i, layout.dialect.delimiter);
      full += cut.ok() && layout.names.size() > 1 && cut->filled() == layout.names.size() ? 1 : 0;
    }
    return full > (layout.names.size() == 2 ? 3 : 1);
  }

  bool FitsAt(size_t index, const Layout& layout) const {
    if (index == lines_.size()) return true;
    const absl::StatusOr<Cut> next = CutAt(index, layout.dialect.delimiter);
    const size_t width = layout.names.size();
    return next.ok() && !IsHeader(*next) && WidthWithoutPadding(next->cells) <= width &&
           (next->goes_on || next->cells.size() >= width);
  }

  // A spreadsheet pads a title with empty cells, to the width of the table.
  const Names* NamesOfRecord(const Cut& cut) const {
    for (const Names& names : hints_.without_header) {
      const bool fits = cut.goes_on ? cut.cells.size() <= names.size() && cut.cells.size() > 1
                                    : cut.cells.size() == names.size();
      const bool padded_title = names.size() > 2 && WidthWithoutPadding(cut.cells) == 1 &&
                                !ParseNumber(cut.cells.front());
      if (fits && !padded_title && !IsOtherHeader(cut, names)) return &names;
    }
    return nullptr;
  }

  // A single letter may well be a value too.
  static bool IsOtherHeader(const Cut& cut, const Names& names) {
    size_t letters = 0;
    for (size_t i = 0; i < cut.cells.size(); ++i)
      letters += cut.cells[i] == names[i] ? names[i].size() : 0;
    return letters > 1;
  }

  bool IsNearlyRecord(const Cut& cut) const {
    return absl::c_any_of(hints_.without_header, [&](const Names& names) {
      return cut.filled() > 1 && 2 * cut.cells.size() > names.size();
    });
  }

  absl::Status NothingFound(size_t first, size_t end) const {
    // The line with most cells is the likeliest to be meant.
    Cut widest;
    size_t index = first;
    for (size_t i = first; i < end; ++i) {
      for (const char delimiter : delimiters_) {
        const absl::StatusOr<Cut> cut = CutAt(i, delimiter);
        if (!cut.ok() || cut->cells.size() <= widest.cells.size()) continue;
        widest = *cut;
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
    return Invalid(Place(index), ": ", message, "; ", hints_.remedy);
  }

  const std::string path_;
  const LayoutHints& hints_;
  const std::vector<Line> lines_;
  const std::string delimiters_;
};

// Or the empty text.
std::string RepeatedName(const Names& names) {
  absl::flat_hash_set<absl::string_view> seen;
  const auto repeated = absl::c_find_if(
      names, [&](auto& name) { return !name.empty() && !seen.insert(name).second; });
  return repeated == names.end() ? "" : *repeated;
}

}  // namespace

const Names& CriteoColumns() {
  static const Names names = [] {
    Names all = {"label"};
    for (int i = 1; i <= 13; ++i) all.push_back(absl::StrCat("i", i));
    for (int i = 1; i <= 26; ++i) all.push_back(absl::StrCat("c", i));
    return all;
  }();
  return names;
}

std::vector<std::optional<size_t>> Layout::Find(std::span<const std::string> wanted) const {
  const absl::flat_hash_set<absl::string_view> asked(wanted.begin(), wanted.end());
  absl::flat_hash_map<absl::string_view, size_t> as_spelled;
  absl::flat_hash_map<std::string, std::vector<size_t>> as_folded;
  for (size_t i = 0; i < names.size(); ++i) {
    if (asked.contains(names[i])) {
      as_spelled[names[i]] = i;
    } else {
      as_folded[Folded(names[i])].push_back(i);
    }
  }
  std::vector<std::optional<size_t>> places(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (const auto found = as_spelled.find(wanted[i]); found != as_spelled.end()) {
      places[i] = found->second;
    } else if (std::vector<size_t>& alike = as_folded[Folded(wanted[i])]; alike.size() == 1) {
      places[i] = alike.front();
      alike.clear();
    }
  }
  return places;
}

absl::StatusOr<std::vector<size_t>> Layout::Places(std::span<const std::string> wanted) const {
  std::vector<size_t> places;
  for (const std::optional<size_t>& place : Find(wanted)) {
    if (!place) {
      return Invalid(path, ": it has no column ", Quoted(wanted[places.size()]), ", only ",
                     Quoted(absl::StrJoin(names, ", ")));
    }
    places.push_back(*place);
  }
  return places;
}

absl::StatusOr<Layout> FindLayout(const std::string& path, const LayoutHints& hints) {
  KVTRAIN_ASSIGN(std::vector<Line> lines, ReadOpening(path, hints.encoding));
  KVTRAIN_ASSIGN(Layout layout, Finder(path, hints, std::move(lines)).Find());
  layout.encoding = hints.encoding;
  const std::string repeated = RepeatedName(layout.names);
  if (repeated.empty()) return layout;
  return Invalid(path, ": two columns are named ", Quoted(repeated));
}

absl::StatusOr<std::optional<char>> ParseDelimiter(const std::string& text) {
  if (text.empty()) return std::nullopt;
  if (text == "tab" || text == "\\t") return '\t';
  if (text.size() == 1 && text.find_first_of("\"\r\n") == std::string::npos) return text.front();
  return Invalid("--delimiter takes one character, or tab, not ", Quoted(text));
}

absl::StatusOr<Names> SplitNames(const char* flag, const std::string& text) {
  Splitter splitter({','});
  const absl::StatusOr<bool> whole = splitter.Add(text);
  KVTRAIN_TRY(Within(flag, whole.status()));
  if (!*whole) return Invalid(flag, ": a quote is never closed");
  return Names(splitter.cells().begin(), splitter.cells().end());
}

absl::StatusOr<Names> ParseNames(const char* flag, const std::string& text) {
  KVTRAIN_ASSIGN(Names names, SplitNames(flag, text));
  for (std::string& name : names) name = NormalName(name);
  if (!absl::c_linear_search(names, "") && RepeatedName(names).empty()) return names;
  return Invalid(flag, " takes different names with commas between them, not ", Quoted(text));
}

}  // namespace kvtrain
