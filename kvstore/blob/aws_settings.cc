#include "kvstore/blob/aws_settings.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"

namespace kvtrain::blob {
namespace {

std::string Env(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string FirstNonEmpty(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

// The values under names such as "profile a/region". Those that are indented below a key with no
// value have names such as "services b/s3/endpoint_url".
std::map<std::string, std::string> ReadAwsConfigFile(const std::string& path) {
  std::map<std::string, std::string> values;
  std::string section;
  std::string parent;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    absl::string_view text = absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    if (absl::ConsumePrefix(&text, "[")) {
      const std::vector<std::string> words = absl::StrSplit(
          text.substr(0, text.find(']')), absl::ByAnyChar(" \t\""), absl::SkipEmpty());
      section = absl::StrJoin(words, " ");
      if (section == "default") section = "profile default";
      parent.clear();
    } else if (const size_t equals = text.find('=');
               equals != absl::string_view::npos && text[0] != '#' && text[0] != ';') {
      text = text.substr(0, text.find(" #", equals));
      const std::string key(absl::StripAsciiWhitespace(text.substr(0, equals)));
      const std::string value(absl::StripAsciiWhitespace(text.substr(equals + 1)));
      if (!absl::ascii_isblank(line[0])) parent = value.empty() ? key + "/" : "";
      values[absl::StrCat(section, "/", parent, key)] = value;
    }
  }
  return values;
}

// The curl within Arrow knows only where the system that built it keeps them.
std::string SystemAuthorities() {
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (access(file, R_OK) == 0) return file;
  }
  return "";
}

}  // namespace

absl::StatusOr<AwsSettings> ReadAwsSettings() {
  auto config =
      ReadAwsConfigFile(FirstNonEmpty({Env("AWS_CONFIG_FILE"), Env("HOME") + "/.aws/config"}));
  const std::string profile = absl::StrCat(
      "profile ", FirstNonEmpty({Env("AWS_DEFAULT_PROFILE"), Env("AWS_PROFILE"), "default"}), "/");
  const std::string services = absl::StrCat("services ", config[profile + "services"], "/s3/");
  AwsSettings settings{
      .endpoint =
          FirstNonEmpty({Env("AWS_ENDPOINT_URL_S3"), Env("AWS_ENDPOINT_URL"),
                         config[services + "endpoint_url"], config[profile + "endpoint_url"]}),
      .ca_file = FirstNonEmpty({Env("AWS_CA_BUNDLE"), config[profile + "ca_bundle"],
                                Env("SSL_CERT_FILE"), SystemAuthorities()})};
  const std::string attempts =
      FirstNonEmpty({Env("AWS_MAX_ATTEMPTS"), config[profile + "max_attempts"]});
  if (!attempts.empty() &&
      (!absl::SimpleAtoi(attempts, &settings.max_attempts) || settings.max_attempts < 1)) {
    return Invalid("AWS_MAX_ATTEMPTS must be a whole number from 1 up, not ", Quoted(attempts));
  }
  return settings;
}

std::string AwsSettingsFingerprint() {
  std::string text;
  for (const char* name :
       {"AWS_CONFIG_FILE", "AWS_DEFAULT_PROFILE", "AWS_PROFILE", "AWS_ENDPOINT_URL_S3",
        "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE", "SSL_CERT_FILE", "AWS_MAX_ATTEMPTS"}) {
    absl::StrAppend(&text, Env(name), "\n");
  }
  return text;
}

}  // namespace kvtrain::blob
