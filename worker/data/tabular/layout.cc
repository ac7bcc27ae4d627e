#include "worker/data/tabular/layout.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {
namespace {

// The first name that occurs twice, or the empty text.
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
  std::vector<std::optional<size_t>> indices(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (const auto found = as_spelled.find(wanted[i]); found != as_spelled.end()) {
      indices[i] = found->second;
    } else if (std::vector<size_t>& alike = as_folded[Folded(wanted[i])]; alike.size() == 1) {
      indices[i] = alike.front();
      alike.clear();
    }
  }
  return indices;
}

absl::StatusOr<std::vector<size_t>> Layout::IndicesOf(std::span<const std::string> wanted) const {
  std::vector<size_t> indices;
  for (const std::optional<size_t>& index : Find(wanted)) {
    if (!index) {
      return Invalid(path, ": it has no column ", Quoted(wanted[indices.size()]), ", only ",
                     Quoted(absl::StrJoin(names, ", ")));
    }
    indices.push_back(*index);
  }
  return indices;
}

absl::Status Layout::CheckNamesDiffer() const {
  const std::string repeated = RepeatedName(names);
  return repeated.empty() ? absl::OkStatus()
                          : Invalid(path, ": two columns are named ", Quoted(repeated));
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
