#pragma once

namespace kvtrain::loop {

// How the user spells a trainer's options, for the messages that suggest them.
struct OptionNames {
  const char* job_dir = "--job-dir";
  const char* resume = "--resume";
  const char* overwrite = "--overwrite";
  const char* init_from = "--init-from";
  const char* lr = "--lr";
};

}  // namespace kvtrain::loop
