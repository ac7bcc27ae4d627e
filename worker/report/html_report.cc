#include "worker/report/html_report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "kvstore/base/status.h"
#include "worker/report/svg_chart.h"

namespace kvtrain {
namespace {

using Prediction = ModelFindings::Prediction;

constexpr const char* kPageHead = R"(<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>kvtrain report</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em;
       overflow-wrap: anywhere; }
h1 { font-size: 1.5em; } h2 { font-size: 1.1em; margin: 1.2em 0 .3em; }
dl { display: flex; flex-wrap: wrap; gap: 1em 2.5em; } dd { margin: 0; font-size: 1.5em; }
dt, figcaption, .hint { opacity: .75; font-size: .9em; }
.warning { border-left: 4px solid #d55e00; background: #d55e0022; padding: .5em 1em; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(20em, 100%), 1fr)); gap: 1.5em; }
figure { margin: 0; } svg text { font-size: 13px; fill: currentColor; stroke: none; }
.grid { stroke: #8884; } .diagonal { stroke: #888; stroke-dasharray: 4; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; } circle { fill: currentColor; }
.line0 { color: #1f83c4; } .line1 { color: #d55e00; }
table { border-collapse: collapse; width: 100%; table-layout: fixed; }
th, td { text-align: left; padding: .3em 1em .3em 0; border-bottom: 1px solid #8884; }
.bar { display: inline-block; height: .8em; margin-right: .5em; background: #1f83c4; }
</style>
)";

Chart LearningCurves(const ModelFindings& findings, const std::string& metrics) {
  Chart chart{"Learning curves",
              "epoch",
              findings.classes.empty() ? "squared error" : "log loss",
              {{"training"}, {"validation"}}};
  for (const absl::string_view line : absl::StrSplit(metrics, '\n')) {
    const auto record = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    for (const auto& [index, name] : {std::pair(0, "train_loss"), {1, "loss"}}) {
      if (record.contains("epoch") && record.contains(name) && record[name].is_number())
        chart.lines[index].points.push_back(
            {record["epoch"].get<double>(), record[name].get<double>()});
    }
  }
  std::erase_if(chart.lines, [](const Chart::Line& line) { return line.points.empty(); });
  chart.caption = absl::StrCat("The model is that of epoch ", findings.epoch.epoch, ".");
  return chart;
}

std::string WhichClass(const ModelFindings& findings) {
  if (findings.classes.size() == 2)
    return absl::StrCat("For the class '", findings.classes[1], "'. ");
  return findings.classes.empty() ? "" : "For each class against the rest, all together. ";
}

// The predictions are in rising order.
Chart RocCurve(const std::vector<Prediction>& predictions) {
  constexpr double kMinStep = 0.005;
  Chart chart{
      "ROC", "false positive rate", "true positive rate", {{"", {{0, 0}}}}, /*has_diagonal=*/true};
  std::array<double, 2> totals{};
  for (const Prediction& each : predictions) totals[each.actual > 0 ? 1 : 0] += each.weight;
  if (totals[0] == 0 || totals[1] == 0) return {};
  std::vector<std::array<double, 2>>& points = chart.lines[0].points;
  std::array<double, 2> rates{};
  for (auto each = predictions.rbegin(); each != predictions.rend(); ++each) {
    const size_t side = each->actual > 0 ? 1 : 0;
    rates[side] = std::min(1.0, rates[side] + each->weight / totals[side]);
    const bool ends_tie = each + 1 == predictions.rend() || each[1].predicted != each->predicted;
    if (ends_tie && rates[0] + rates[1] >= points.back()[0] + points.back()[1] + kMinStep)
      points.push_back(rates);
  }
  points.push_back({1, 1});
  return chart;
}

// The predictions are in rising order. Of many classes most have almost no probability, so those
// are binned by their probability and not by their rank.
Chart CalibrationCurve(const std::vector<Prediction>& predictions, size_t classes) {
  constexpr size_t kBins = 10;
  Chart chart{"Calibration",
              "mean prediction",
              classes == 0 ? "mean label" : "share that is of the class",
              {{}},
              /*has_diagonal=*/true};
  std::array<Prediction, kBins> sums{};
  for (size_t i = 0; i < predictions.size(); ++i) {
    const auto& [predicted, actual, weight] = predictions[i];
    const size_t bin =
        classes > 2 ? static_cast<size_t>(predicted * kBins) : i * kBins / predictions.size();
    Prediction& sum = sums[std::min(bin, kBins - 1)];
    sum = {sum.predicted + weight * predicted, sum.actual + weight * actual, sum.weight + weight};
  }
  for (const auto& [predicted, actual, weight] : sums) {
    if (weight > 0) chart.lines[0].points.push_back({predicted / weight, actual / weight});
  }
  return chart;
}

std::string FiguresHtml(const EpochResult& epoch) {
  if (!epoch.valid) return "<p>There was no validation data.</p>\n";
  std::string html =
      absl::StrFormat("<dl><div><dt>validation examples<dd>%d</div><div><dt>loss<dd>%.4g</div>",
                      epoch.valid->examples, epoch.valid->loss);
  for (const auto& [name, value] : epoch.valid->metrics)
    absl::StrAppendFormat(&html, "<div><dt>%s<dd>%.4g</div>", HtmlEscaped(name), value);
  return html + "</dl>\n";
}

std::string ColumnsHtml(std::vector<ModelFindings::ColumnFinding> columns) {
  if (columns.empty()) return "";
  std::ranges::stable_sort(columns, std::ranges::greater(),
                           [](const auto& column) { return column.importance.value_or(0); });
  const double largest = std::max(columns.front().importance.value_or(0), 1e-3);
  std::string html =
      "<h2>Columns</h2>\n<p class=\"hint\">A column's importance is how much the loss rises when "
      "its "
      "cells are shuffled. Columns that say the same thing share theirs.</p>\n"
      "<table><tr><th>column<th>importance<th>taken for</tr>\n";
  for (const auto& [name, taken_for, importance, leaks] : columns) {
    const std::string bar =
        importance ? absl::StrFormat(R"(<span class="bar" style="width: %.1f%%"></span>%+.1f%%)",
                                     60 * std::max(*importance, 0.0) / largest, 100 * *importance)
                   : "not measured";
    absl::StrAppend(&html, "<tr><td>", HtmlEscaped(name), "<td>", bar, "<td>",
                    HtmlEscaped(taken_for), "</tr>\n");
  }
  return html + "</table>\n";
}

}  // namespace

std::string LeakWarning(const std::string& column) {
  return absl::StrCat("column ", Quoted(column),
                      " alone nearly gives the label away; if it is not known before the label is, "
                      "name it in --ignore");
}

std::string ReportPage(const ModelFindings& findings, const std::string& metrics) {
  std::string page(kReportOpening);
  absl::StrAppend(&page, kPageHead, "<h1>", HtmlEscaped(findings.headline), "</h1>\n");
  for (const ModelFindings::ColumnFinding& column : findings.columns) {
    if (column.leaks)
      absl::StrAppend(&page,
                      "<p class=\"warning\">Possible leak: ", HtmlEscaped(LeakWarning(column.name)),
                      ".</p>\n");
  }
  absl::StrAppend(&page, FiguresHtml(findings.epoch), "<div class=\"charts\">\n",
                  LearningCurves(findings, metrics).ToHtml());

  std::vector<Prediction> predictions = findings.predictions;
  std::erase_if(predictions, [](const Prediction& each) { return !std::isfinite(each.predicted); });
  std::ranges::stable_sort(predictions, {}, &Prediction::predicted);
  for (Chart chart : {findings.classes.empty() ? Chart() : RocCurve(predictions),
                      CalibrationCurve(predictions, findings.classes.size())}) {
    chart.caption = absl::StrCat(WhichClass(findings), "From ", findings.sample, ".");
    if (!chart.lines.empty()) page += chart.ToHtml();
  }
  absl::StrAppend(&page, "</div>\n", ColumnsHtml(findings.columns));
  if (!findings.notes.empty()) page += "<h2>Notes on the data</h2>\n";
  for (const std::string& note : findings.notes)
    absl::StrAppend(&page, "<p>", HtmlEscaped(note), "</p>\n");
  return page + "</html>\n";
}

}  // namespace kvtrain
