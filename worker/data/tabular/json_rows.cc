#include "worker/data/tabular/json_rows.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "worker/data/tabular/text_rows.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/json_cells.h"

namespace kvtrain {
namespace {

constexpr size_t kLinesForKeys = 1000;
constexpr const char* kOtherKeyMark = "kvtrain/other-key";

class JsonLineParser {
 public:
  absl::Status Parse(absl::string_view line, absl::FunctionRef<void(const JsonLeaf&)> visit) {
    simdjson::dom::element value;
    if (const simdjson::error_code error = ParseJsonWithNan(parser_, line, value))
      return Invalid("the line is not one JSON object: ", simdjson::error_message(error));
    if (!value.is_object()) return Invalid("the line is not one JSON object, as JSON lines need");
    ForEachJsonLeaf(value, name_, visit);
    return absl::OkStatus();
  }

 private:
  simdjson::dom::parser parser_;
  std::string name_;
};

class JsonRowReader final : public TextRows {
 public:
  JsonRowReader(const Layout& layout, LineReader lines)
      : TextRows(layout, std::move(lines)),
        members_(layout.own_columns()),
        views_(members_.size()) {
    for (size_t i = 0; i < members_.size(); ++i) columns_[layout.names[i]] = i;
    cells_ = views_;
  }

 private:
  struct Member {
    std::string text;
    bool is_list = false;
  };

  absl::StatusOr<bool> ReadRecord() override {
    for (;;) {
      KVTRAIN_ASSIGN(const std::optional<absl::string_view> line, NextRecordLine());
      if (!line) return false;
      const absl::Status status = ReadMembers(*line);
      if (status.ok()) return true;
      KVTRAIN_TRY(Reject(status));
    }
  }

  absl::Status ReadMembers(absl::string_view line) {
    for (Member& member : members_) {
      member.text.clear();
      member.is_list = false;
    }
    absl::Status status;
    KVTRAIN_TRY(parser_.Parse(line, [&](const JsonLeaf& leaf) { status.Update(Add(leaf)); }));
    for (size_t i = 0; i < members_.size(); ++i) {
      if (members_[i].is_list) members_[i].text += ']';
      views_[i] = absl::StripAsciiWhitespace(members_[i].text);
    }
    cells_ = views_;
    return status;
  }

  absl::Status Add(const JsonLeaf& leaf) {
    auto column = columns_.find(leaf.name);
    if (column == columns_.end()) column = columns_.find(NormalName(leaf.name));
    if (column == columns_.end()) {
      if (leaf.value == nullptr || !layout().refuses_other_keys) return absl::OkStatus();
      absl::Status status = Invalid("the key ", Quoted(leaf.name), " is not in the first lines");
      status.SetPayload(kOtherKeyMark, absl::Cord());
      return status;
    }
    Member& member = members_[column->second];
    if (!member.text.empty() && !(member.is_list && leaf.in_list))
      return Invalid("the key ", Quoted(leaf.name), " comes twice");
    member.is_list = leaf.in_list;
    leaf.AppendTo(member.text);
    return absl::OkStatus();
  }

  JsonLineParser parser_;
  absl::flat_hash_map<std::string, size_t> columns_;
  std::vector<Member> members_;
  std::vector<absl::string_view> views_;
};

}  // namespace

absl::StatusOr<Names> FindJsonKeys(const std::string& path, const LayoutHints& hints) {
  absl::StatusOr<LineReader> lines = LineReader::Open(path, hints.encoding);
  KVTRAIN_TRY(Within(path, lines.status()));
  // Whether each key has had a value.
  std::map<std::string, bool> keys;
  JsonLineParser parser;
  const auto read = [&]() -> absl::Status {
    const auto is_known = [&](const std::string& key) { return keys.contains(key); };
    for (ProgressCounter progress(hints.on_progress);; progress.Add()) {
      if (lines->line_number() % kLinesForKeys == kLinesForKeys - 1 && !hints.reads_all_keys &&
          std::ranges::all_of(hints.expected_keys, is_known)) {
        break;
      }
      KVTRAIN_ASSIGN(const std::optional<absl::string_view> line, lines->Next());
      if (!line) break;
      if (absl::StripAsciiWhitespace(*line).empty()) continue;
      KVTRAIN_TRY(parser.Parse(*line, [&](const JsonLeaf& leaf) {
        keys[NormalName(leaf.name)] |= leaf.value != nullptr;
      }));
      if (keys.size() > Splitter::kMaxColumns)
        return Invalid("there are more than ", Splitter::kMaxColumns, " columns");
    }
    return absl::OkStatus();
  };
  const absl::Status status = read();
  KVTRAIN_TRY(Within(absl::StrCat(path, ":", lines->line_number()), status));
  Names names;
  for (const auto& [name, has_value] : keys) {
    // A null in place of an object is no column.
    const auto member = keys.lower_bound(name + ".");
    if (has_value || member == keys.end() || !member->first.starts_with(name + "."))
      names.push_back(name);
  }
  return names;
}

std::unique_ptr<RowReader> JsonRows(const Layout& layout, LineReader lines) {
  return std::make_unique<JsonRowReader>(layout, std::move(lines));
}

bool IsOtherKeyError(const absl::Status& status) {
  return status.GetPayload(kOtherKeyMark).has_value();
}

}  // namespace kvtrain
