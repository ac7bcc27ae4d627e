// Cores are told the time and never read a clock, so the simulator can make one up.
#pragma once

#include <chrono>
#include <string>

#include "absl/strings/str_cat.h"

namespace kvtrain {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

constexpr Time kNever = Time::max();

inline double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

inline std::string InSeconds(Duration duration) { return absl::StrCat(Seconds(duration), " s"); }

}  // namespace kvtrain
