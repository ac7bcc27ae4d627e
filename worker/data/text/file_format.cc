#include "worker/data/text/file_format.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "worker/data/text/line_reader.h"
#include "worker/data/text/numbers.h"

namespace kvtrain {
namespace {

absl::StatusOr<std::string> FormatByMagic(const std::string& path) {
  KVTRAIN_ASSIGN(InputFile file, InputFile::Open(path));
  std::array<unsigned char, 8> magic{};
  KVTRAIN_TRY(file.Fill(magic).status());
  const std::string text(magic.begin(), magic.end());
  // A Parquet file's first page starts with Thrift's mark of an integer field.
  if (text.starts_with("PAR1\x15")) return "parquet";
  if (text == std::string("ARROW1\0\0", 8) || text.starts_with("\xff\xff\xff\xff")) return "arrow";
  // Two zero bytes, then a type from 8 to 14, then the number of dimensions.
  const bool idx =
      magic[0] == 0 && magic[1] == 0 && magic[2] >= 8 && magic[2] <= 14 && magic[3] > 0;
  return idx ? "idx" : "";
}

// Returns the empty text for a blank line, a comment or a lone number.
std::string FormatOfLine(absl::string_view line) {
  if (absl::string_view rest = absl::StripAsciiWhitespace(line); absl::ConsumePrefix(&rest, "{")) {
    rest = absl::StripAsciiWhitespace(rest);
    if (rest.empty() || rest.front() == '"' || rest.front() == '}') return "jsonl";
  }
  constexpr ptrdiff_t kCriteoTabs = 39;
  if (std::count(line.begin(), line.end(), '\t') == kCriteoTabs &&
      (absl::StartsWith(line, "0\t") || absl::StartsWith(line, "1\t")) &&
      !absl::StrContains(line, ':')) {
    return "criteo";
  }
  const auto words =
      absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t"), absl::SkipEmpty());
  auto word = words.begin();
  if (word == words.end()) return "";
  if (!ParseNumber(*word)) return "csv";
  if (++word == words.end()) return "";
  const absl::string_view id = word->substr(0, word->find(':'));
  return id != *word && (id == "qid" || ParseNumber(id)) ? "libsvm" : "csv";
}

absl::StatusOr<std::string> FormatOfFirstLines(const std::string& path,
                                               const std::string& encoding) {
  constexpr size_t kMaxLines = 1000;
  KVTRAIN_ASSIGN(std::string binary, FormatByMagic(path));
  if (!binary.empty()) return binary;
  KVTRAIN_ASSIGN(LineReader lines, LineReader::Open(path, encoding));
  while (lines.line_number() < kMaxLines) {
    const absl::StatusOr<std::optional<absl::string_view>> next = lines.Next();
    KVTRAIN_TRY(Within(absl::StrCat("line ", lines.line_number()), next.status()));
    const std::optional<absl::string_view> line = *next;
    if (!line) break;
    if (std::string format = FormatOfLine(*line); !format.empty()) return format;
  }
  return "";
}

}  // namespace

std::string FormatByName(const std::string& path) {
  const std::string name = absl::AsciiStrToLower(std::filesystem::path(path).filename().string());
  const auto has = [&](const char* part) { return absl::StrContains(name, part); };
  if (has(".csv")) return "csv";
  if (has(".parquet")) return "parquet";
  if (has(".json") || has(".ndjson")) return "jsonl";
  if (has("svm")) return "libsvm";
  if (has("ubyte")) return "idx";
  if (has("criteo") || name.starts_with("day_")) return "criteo";
  if (has(".tsv")) return "csv";
  return has(".idx") ? "idx" : "";
}

absl::StatusOr<std::string> FormatByContent(const std::string& path, const std::string& encoding) {
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) return "";
  absl::StatusOr<std::string> format = FormatOfFirstLines(path, encoding);
  KVTRAIN_TRY(Within(path, format.status()));
  return format;
}

}  // namespace kvtrain
