#include "worker/report/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"

namespace kvtrain {
namespace {

constexpr int kWidestBar = 30;
constexpr int kNarrowestBar = 5;
// The shown loss follows about this many of the latest steps.
constexpr uint64_t kSmoothedSteps = 50;

bool CanRedraw(FILE* out) {
  const char* term = std::getenv("TERM");
  return isatty(fileno(out)) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

int Columns(FILE* out) {
  winsize size{};
  return ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 999.5 && unit + 1 < kUnits.size(); ++unit) amount /= 1000;
  return absl::StrFormat("%.3g %s", amount, kUnits[unit]);
}

Progress::Progress(FILE* out, size_t epochs, uint64_t examples, const KVStore& store)
    : out_(out),
      terminal_(CanRedraw(out)),
      interval_(std::chrono::milliseconds(terminal_ ? 100 : 10'000)),
      epochs_(epochs),
      examples_at_start_(examples),
      store_(store),
      start_(Clock::now()),
      next_draw_(terminal_ ? start_ : start_ + interval_) {}

void Progress::OnStep(const StepReport& report) {
  smooth_loss_ +=
      (report.loss - smooth_loss_) / static_cast<double>(std::min(++steps_, kSmoothedSteps));
  if (const Time now = Clock::now(); now >= next_draw_) {
    next_draw_ = now + interval_;
    Draw(report, now);
  }
}

void Progress::Draw(const StepReport& report, Time now) {
  const auto examples = static_cast<double>(report.examples);
  const double done = examples / static_cast<double>(report.total_examples);
  const double rate =
      std::max(1.0, examples - static_cast<double>(examples_at_start_)) / Seconds(now - start_);
  const auto left =
      static_cast<int64_t>((static_cast<double>(report.total_examples) - examples) / rate);

  std::array<char, 48> head{};
  std::array<char, 128> figures{};
  const int used = absl::SNPrintF(head.data(), head.size(), "epoch %d/%d", report.epoch, epochs_) +
                   absl::SNPrintF(figures.data(), figures.size(),
                                  "%3.0f%%  loss %.3f  %.0f ex/s  %d:%02d left  %s saved",
                                  100 * done, smooth_loss_, rate, left / 60, left % 60,
                                  FormatBytes(store_.stats().bytes_saved));
  if (terminal_) {
    // A line that wrapped could not be redrawn, so the bar shrinks and the rest is cut.
    const int room = Columns(out_) - 1;
    const int width = std::clamp(room - used - 4, kNarrowestBar, kWidestBar);
    std::array<char, kWidestBar + 1> bar{};
    std::fill_n(bar.begin(), width, '-');
    std::fill_n(bar.begin(), static_cast<int>(done * width), '#');
    std::array<char, 256> line{};
    absl::SNPrintF(line.data(), line.size(), "%s [%s] %s", head.data(), bar.data(), figures.data());
    absl::FPrintF(out_, "\r%.*s\x1b[K", room, line.data());
    drawn_ = true;
  } else {
    absl::FPrintF(out_, "%s %s\n", head.data(), figures.data());
  }
  std::fflush(out_);
}

void Progress::Print(const std::string& line) {
  Erase();
  absl::FPrintF(out_, "%s\n", line);
  std::fflush(out_);
  next_draw_ = Clock::now() + (terminal_ ? Duration() : interval_);
}

void Progress::Erase() {
  if (!std::exchange(drawn_, false)) return;
  std::fputs("\r\x1b[K", out_);
  std::fflush(out_);
}

}  // namespace kvtrain
