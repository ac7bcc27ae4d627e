// Reads a followed run's files an example at a time, by the rules that its first files have fixed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/follow/followed_source.h"
#include "worker/data/follow/prefix.h"
#include "worker/data/labels.h"
#include "worker/data/tabular/layout.h"

namespace kvtrain {

// The layout of a followed table. A chunk of the spool has that of its session's first line.
absl::StatusOr<Layout> FindFollowedLayout(const std::string& path, const LayoutHints& hints,
                                          bool is_spooled);

class ExampleReader {
 public:
  virtual ~ExampleReader() = default;

  // False at the end of the file. An error names the file and the line.
  absl::StatusOr<bool> Next(Example& example);
  // What Next has returned so far.
  const Prefix& prefix() const { return prefix_; }

  // For a reader that checks, at the end of the file: the marks with which to read it.
  virtual absl::StatusOr<std::vector<DecimalMark>> FinishCheck() = 0;
  // The file's columns that the model does not use, and that no flag leaves out.
  virtual Names ExtraColumns() const { return {}; }

 protected:
  virtual absl::StatusOr<bool> Read(Example& example) = 0;
  void AddToDigest(absl::string_view text);

 private:
  Prefix prefix_;
};

class ExampleFormat {
 public:
  // Returns an error if the flags contradict `rules`.
  static absl::StatusOr<ExampleFormat> Create(const FollowedSource& source, Preprocessing rules);

  // A reader for the first pass, which finds every error, and how the numbers are written. In the
  // spool a bad line is no error: it goes to `on_bad_line`, and both passes skip it.
  absl::StatusOr<std::unique_ptr<ExampleReader>> Check(const std::string& path,
                                                       OnBadLine on_bad_line) const;
  // A reader for training. This object must outlive its readers, and not move meanwhile.
  absl::StatusOr<std::unique_ptr<ExampleReader>> Open(const std::string& path,
                                                      std::vector<DecimalMark> marks) const;

 private:
  class TableReader;
  class LibSvmReader;

  absl::StatusOr<std::unique_ptr<ExampleReader>> OpenReader(
      const std::string& path, const std::optional<std::vector<DecimalMark>>& marks,
      OnBadLine on_bad_line) const;
  void LimitExtremes(Example& example) const;

  Preprocessing rules_;
  bool is_spooled_ = false;
  Labels labels_;
  LayoutHints hints_;
  Names ignored_;
  DecimalMark given_mark_ = DecimalMark::kUnknown;
};

}  // namespace kvtrain
