#include "worker/report/progress.h"

#include <poll.h>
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

constexpr int kMaxBarWidth = 30;
constexpr int kMinBarWidth = 5;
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

std::string FormatEpoch(size_t epoch, const RunLength& length) {
  if (length.is_endless()) return "following";
  return length.is_open() ? absl::StrCat("epoch ", epoch)
                          : absl::StrCat("epoch ", epoch, "/", length.epochs);
}

ProgressBar::ProgressBar(FILE* out, RunLength length, uint64_t examples, const KVStore& store)
    : out_(out),
      terminal_(CanRedraw(out)),
      interval_(std::chrono::milliseconds(terminal_ ? 100 : 10'000)),
      length_(length),
      examples_at_start_(examples),
      store_(store),
      start_(Clock::now()),
      next_draw_(terminal_ ? start_ : start_ + interval_) {}

void ProgressBar::OnStep(const StepReport& report) {
  // An endless run would fill a log with these lines.
  if (!terminal_ && length_.is_endless()) return;
  smooth_loss_ +=
      (report.loss - smooth_loss_) / static_cast<double>(std::min(++steps_, kSmoothedSteps));
  if (const Time now = Clock::now(); now >= next_draw_) {
    next_draw_ = now + interval_;
    if (CanWrite()) Draw(report, now);
  }
}

void ProgressBar::Draw(const StepReport& report, Time now) {
  const auto examples = static_cast<double>(report.examples);
  const double rate =
      std::max(1.0, examples - static_cast<double>(examples_at_start_)) / Seconds(now - start_);
  const std::string head = FormatEpoch(report.epoch, length_);
  const std::string saved = FormatBytes(store_.stats().bytes_saved);
  std::array<char, 256> line{};
  if (report.epoch_size == 0) {
    absl::SNPrintF(line.data(), line.size(), "%s  step %d  loss %.3f  %.0f ex/s  %s saved", head,
                   report.step, smooth_loss_, rate, saved);
    return DrawLine(line.data());
  }

  // With an open end, the bar and the time left are the epoch's.
  const auto size = static_cast<double>(report.epoch_size);
  const double total =
      size * static_cast<double>(length_.is_open() ? report.epoch : length_.epochs);
  const double done = std::max(0.0, 1 - (total - examples) / (length_.is_open() ? size : total));
  const auto left = static_cast<int64_t>((total - examples) / rate);
  std::array<char, 128> figures{};
  const int used = static_cast<int>(head.size()) +
                   absl::SNPrintF(figures.data(), figures.size(),
                                  "%3.0f%%  loss %.3f  %.0f ex/s  %d:%02d left  %s saved",
                                  100 * done, smooth_loss_, rate, left / 60, left % 60, saved);
  if (terminal_) {
    const int width = std::clamp(Columns(out_) - used - 5, kMinBarWidth, kMaxBarWidth);
    std::array<char, kMaxBarWidth + 1> bar{};
    std::fill_n(bar.begin(), width, '-');
    std::fill_n(bar.begin(), static_cast<int>(done * width), '#');
    absl::SNPrintF(line.data(), line.size(), "%s [%s] %s", head, bar.data(), figures.data());
  } else {
    absl::SNPrintF(line.data(), line.size(), "%s %s", head, figures.data());
  }
  DrawLine(line.data());
}

void ProgressBar::DrawLine(const char* line) {
  if (terminal_) {
    // A line that wrapped could not be redrawn, so it is cut.
    absl::FPrintF(out_, "\r%.*s\x1b[K", Columns(out_) - 1, line);
    drawn_ = true;
  } else {
    absl::FPrintF(out_, "%s\n", line);
  }
  std::fflush(out_);
}

void ProgressBar::Print(const std::string& line) {
  if (!CanWrite()) return;
  Erase();
  absl::FPrintF(out_, "%s\n", line);
  std::fflush(out_);
  next_draw_ = Clock::now() + (terminal_ ? Duration() : interval_);
}

void ProgressBar::Erase() {
  if (!std::exchange(drawn_, false) || !CanWrite()) return;
  std::fputs("\r\x1b[K", out_);
  std::fflush(out_);
}

// A reader that has stopped reading holds the run up once, and briefly.
bool ProgressBar::CanWrite() {
  constexpr int kWaitMilliseconds = 1000;
  pollfd out{fileno(out_), POLLOUT, 0};
  blocked_ = poll(&out, 1, blocked_ ? 0 : kWaitMilliseconds) == 0;
  return !blocked_;
}

}  // namespace kvtrain
