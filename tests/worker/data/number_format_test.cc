#include "tests/support/checks.h"
#include "tests/worker/data/table_texts.h"

namespace kvtrain {
namespace {

using Cells = std::vector<std::string>;

TEST(NumberFormat, AmountsAreReadHoweverTheyAreWritten) {
  const auto expected =
      Contents(Must(LoadTable(TableOf({"1234", "-0.5", "1234567.25", "12", ""}))));
  for (const Cells& cells : std::vector<Cells>{
           {"1234", "-0,5", "1234567,25", "12", ""},
           {"1,234", "-.5", "1,234,567.25", "12", ""},
           {"1.234", "-0,50", "1.234.567,25", "12,0", ""},
           {"1 234", "\u22120,5", "1\u202f234\u202f567,25", "12", "NA"},
           {"１２３４", "－０．５", "１，２３４，５６７．２５", "１２", ""},
           {"1'234", "-0.5", "1’234’567.25", "+12", ""},
           {"₹1,234", "-₹0.5", "₹12,34,567.25", "₹ 12", ""},
           {"$1,234.00", "($0.50)", "US$1,234,567.25", "12 USD", ""},
           {"1.234,00\u00a0€", "-0,50 €", "1.234.567,25€", "EUR 12", ""},
       }) {
    for (const char* delimiter : {",", ";", "\t"})
      EXPECT_EQ(Contents(Must(LoadTable(TableOf(cells, delimiter)))), expected) << cells[0];
  }
}

TEST(NumberFormat, WhatOnlyResemblesAnAmountIsNone) {
  for (const char* cell :
       {"1,2,3", "12,34.5", "1234,567.8", "1.2.3", "1,234.5,6", "$", "$1€", "--1", "(1", "1)",
        "-(1)", "1-2", "A12", "12kg", "1 2", "0,123.5", "1.-5", "2026-01-02", "12:30"}) {
    EXPECT_EQ(ParseAmount(cell).With(DecimalMark::kPoint), std::nullopt) << cell;
  }
}

double MeanOf(const std::string& text, const DataOptions& options = {}) {
  return Must(LoadTable(text, options)).schema->columns().at(0).scale.mean;
}

TEST(NumberFormat, AnAmbiguousNumberFollowsTheEvidenceOrIsRefused) {
  EXPECT_EQ(MeanOf("a;b;label\n1.500;0,5;0\n2.500;1;1\n"), 2000);
  EXPECT_EQ(MeanOf("a;b;label\n1.500;0.5;0\n2.500;1;1\n"), 2);
  EXPECT_EQ(MeanOf(TableOf({"1.500", "2.500"})), 2);
  EXPECT_EQ(MeanOf(TableOf({"500", "3,500"})), 2000);
  EXPECT_EQ(MeanOf(TableOf({"£1,500", "£2,500"})), 2000);

  const std::string ambiguous = TableOf({"1,500", "2,500"});
  EXPECT_ERROR(LoadTable(ambiguous), "a.csv:2: in column 'x', the comma of '1,500' may part");
  EXPECT_ERROR(LoadTable(TableOf({"1.500", "2.500"}, ";")), "pass --decimal");
  EXPECT_EQ(MeanOf(ambiguous, {.decimal = "point"}), 2000);
  EXPECT_EQ(MeanOf(ambiguous, {.decimal = "comma"}), 2);
  EXPECT_ERROR(LoadTable(ambiguous, {.decimal = "dot"}), "--decimal takes point or comma");
}

TEST(NumberFormat, EachFileHasItsOwnAndLabelsFollowIt) {
  const std::string english = "x,label\n\"1,500\",\"$2,000\"\n0.5,$3.5\n";
  const std::string german = "x;label\n1.500;2.000\n0,5;3,5\n";
  const Data data = Must(LoadTable(english, {.valid = german, .task = "regress"}));
  EXPECT_THAT(data.train.targets, ElementsAre(2000, 3.5));
  EXPECT_EQ(data.valid.targets, data.train.targets);
  EXPECT_EQ(data.valid.numbers, data.train.numbers);

  const Scratchpad pad;
  pad.Write("0.csv", german);
  pad.Write("1.csv", english);
  pad.Write("2.csv", "x,label\n\"1,500\",\"2,000\"\n");
  const Data all = Must(LoadData({.train = pad.Path(""), .task = "regress"}));
  EXPECT_THAT(all.train.targets, ElementsAre(2000, 3.5, 2000, 3.5, 2000));
  EXPECT_DOUBLE_EQ(all.schema->columns()[0].scale.mean, 4501.0 / 5);

  EXPECT_ERROR(LoadTable(english, {.valid = "x;label\n1,500;2\n", .task = "regress"}),
               "valid:2: in column 'x', the comma");
  EXPECT_ERROR(LoadTable(english, {.valid = "x,label\n1,€2\n", .task = "regress"}),
               "in another currency");
}

}  // namespace
}  // namespace kvtrain
