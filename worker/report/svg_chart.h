// Line charts as inline SVG, which need no script.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace kvtrain {

// Makes any text safe within an element or a quoted attribute.
std::string HtmlEscaped(absl::string_view text);

struct Chart {
  struct Line {
    std::string name;
    std::vector<std::array<double, 2>> points;
  };

  // A <figure>. Lines have the CSS classes line0, line1 and so on.
  std::string ToHtml() const;

  std::string title;
  std::string x_name;
  std::string y_name;
  std::vector<Line> lines;
  // Gives both axes one range, and draws the line on which they are equal.
  bool has_diagonal = false;
  std::string caption;
};

}  // namespace kvtrain
