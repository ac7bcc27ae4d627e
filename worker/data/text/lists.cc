#include "worker/data/text/lists.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "worker/data/text/cells.h"

namespace kvtrain {
namespace {

// Removes a quoted item from the front of `text`, and gives it without its quotes and backslashes.
absl::string_view TakeQuotedItem(absl::string_view& text, std::string& buffer) {
  buffer.clear();
  size_t end = 1;
  for (; end < text.size() && text[end] != text.front(); ++end) {
    if (text[end] == '\\' && end + 1 < text.size()) ++end;
    buffer += text[end];
  }
  text.remove_prefix(std::min(end + 1, text.size()));
  return buffer;
}

}  // namespace

bool IsBracketedList(absl::string_view cell) {
  if (cell.size() < 2) return false;
  // A colon makes it an object.
  if (cell.front() == '{') return cell.back() == '}' && !absl::StrContains(cell, ':');
  return cell.front() == '[' && cell.back() == ']';
}

void ForEachListItem(absl::string_view cell, absl::FunctionRef<void(absl::string_view)> visit) {
  const auto take = [&](absl::string_view item) {
    item = absl::StripAsciiWhitespace(item);
    if (!IsMissing(item)) visit(item);
  };
  if (!IsBracketedList(cell)) {
    for (const absl::string_view item : absl::StrSplit(cell, '|')) take(item);
    return;
  }
  absl::string_view rest = cell.substr(1, cell.size() - 2);
  // NumPy puts only spaces between numbers.
  const bool spaced = rest.find_first_not_of("0123456789+-.e \n") == absl::string_view::npos;
  for (std::string buffer;;) {
    rest.remove_prefix(std::min(rest.find_first_not_of(", \t\n"), rest.size()));
    if (rest.empty()) return;
    if (rest.front() == '"' || rest.front() == '\'') {
      take(TakeQuotedItem(rest, buffer));
      continue;
    }
    const absl::string_view item = rest.substr(0, rest.find_first_of(spaced ? " \n" : ","));
    rest.remove_prefix(item.size());
    take(item);
  }
}

}  // namespace kvtrain
