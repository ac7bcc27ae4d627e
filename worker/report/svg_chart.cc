#include "worker/report/svg_chart.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace kvtrain {
namespace {

// The plot's edges within the image, which is 440 by 330.
constexpr double kPlotLeft = 70;
constexpr double kPlotRight = 420;
constexpr double kPlotTop = 30;
constexpr double kPlotBottom = 280;

// A range that starts and ends at round numbers, and the pixels that it maps to.
class Axis {
 public:
  Axis(double min, double max, double from, double to) : from_(from), to_(to) {
    constexpr double kMaxSteps = 6;
    if (min > max) min = max = 0;
    const double size = std::max(std::abs(min), std::abs(max));
    const double span = max - min > 1e-9 * size ? max - min : std::max(size, 1.0);
    const double unit = std::pow(10, std::floor(std::log10(span / kMaxSteps)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (span <= kMaxSteps * multiple * unit) step_ = multiple * unit;
    }
    first_ = std::floor(min / step_);
    steps_ = std::max(1, static_cast<int>(std::ceil(max / step_) - first_));
  }

  int ticks() const { return steps_ + 1; }
  double Tick(int index) const { return (first_ + index) * step_; }
  double Pixel(double value) const {
    return std::lerp(from_, to_, (value / step_ - first_) / steps_);
  }

 private:
  double from_;
  double to_;
  double step_ = 1;
  double first_ = 0;
  int steps_ = 1;
};

std::string GridOf(const Axis& x, const Axis& y) {
  std::string svg;
  for (int i = 0; i < x.ticks(); ++i) {
    absl::StrAppendFormat(&svg, R"(<text x="%.1f" y="%g" text-anchor="middle">%.6g</text>)",
                          x.Pixel(x.Tick(i)), kPlotBottom + 18, x.Tick(i));
  }
  for (int i = 0; i < y.ticks(); ++i) {
    const double at = y.Pixel(y.Tick(i));
    absl::StrAppendFormat(&svg, R"(<path class="grid" d="M%g %.1fH%g"/>)", kPlotLeft, at,
                          kPlotRight);
    absl::StrAppendFormat(&svg, R"(<text x="%g" y="%.1f" text-anchor="end">%.6g</text>)",
                          kPlotLeft - 6, at + 4, y.Tick(i));
  }
  return svg;
}

std::string LineSvg(const Chart::Line& line, size_t index, const Axis& x, const Axis& y) {
  constexpr size_t kMaxMarkedPoints = 30;
  std::string points;
  std::string marks;
  for (const auto& [across, up] : line.points) {
    absl::StrAppendFormat(&points, "%.1f,%.1f ", x.Pixel(across), y.Pixel(up));
    if (line.points.size() > kMaxMarkedPoints) continue;
    absl::StrAppendFormat(&marks, R"(<circle cx="%.1f" cy="%.1f" r="2.5"/>)", x.Pixel(across),
                          y.Pixel(up));
  }
  return absl::StrFormat(
      R"(<g class="line%d"><polyline points="%s"/>%s<text x="%g" y="16">%s</text></g>)", index,
      points, marks, kPlotLeft + 110 * static_cast<double>(index), HtmlEscaped(line.name));
}

}  // namespace

std::string HtmlEscaped(absl::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string Chart::ToHtml() const {
  std::array<double, 2> min = {HUGE_VAL, HUGE_VAL};
  std::array<double, 2> max = {-HUGE_VAL, -HUGE_VAL};
  for (const Line& line : lines) {
    for (const std::array<double, 2>& point : line.points) {
      for (const size_t i : {0, 1}) {
        min[i] = std::min(min[i], point[i]);
        max[i] = std::max(max[i], point[i]);
      }
    }
  }
  if (has_diagonal) {
    min.fill(std::min(min[0], min[1]));
    max.fill(std::max(max[0], max[1]));
  }
  const Axis x(min[0], max[0], kPlotLeft, kPlotRight);
  const Axis y(min[1], max[1], kPlotBottom, kPlotTop);
  std::string svg = GridOf(x, y);
  if (has_diagonal) {
    absl::StrAppendFormat(&svg, R"(<path class="diagonal" d="M%g %gL%g %g"/>)", kPlotLeft,
                          kPlotBottom, kPlotRight, kPlotTop);
  }
  for (size_t i = 0; i < lines.size(); ++i) svg += LineSvg(lines[i], i, x, y);
  return absl::StrFormat(
      R"svg(<figure><h2>%1$s</h2><svg viewBox="0 0 440 330" role="img" aria-label="%1$s">%2$s)svg"
      R"svg(<text x="245" y="322" text-anchor="middle">%3$s</text>)svg"
      R"svg(<text transform="translate(12 155) rotate(-90)" text-anchor="middle">%4$s</text>)svg"
      "</svg><figcaption>%5$s</figcaption></figure>\n",
      HtmlEscaped(title), svg, HtmlEscaped(x_name), HtmlEscaped(y_name), HtmlEscaped(caption));
}

}  // namespace kvtrain
