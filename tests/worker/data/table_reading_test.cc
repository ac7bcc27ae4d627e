#include <set>
#include <tuple>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"
#include "tests/support/generated_clicks.h"
#include "tests/worker/data/table_texts.h"
#include "worker/data/tabular/layout.h"

namespace kvtrain {
namespace {

constexpr const char* kHeader = "age,city,note,label\n";
constexpr const char* kRows =
    "30,Lyon,\"one\ntwo \"\"2\"\"\",yes\n"
    ",Köln,b,no\n"
    "41.5,,c,yes\n";

std::string Replaced(const std::string& text, const char* from, const char* to) {
  return absl::StrReplaceAll(text, {{from, to}});
}

Column::Kind KindOfCells(const std::vector<std::string>& cells, const std::string& name = "x",
                         const DataOptions& options = {}) {
  return Must(LoadTable(TableOf(cells, ";", name), options)).schema->columns().at(0).kind;
}

TEST(Tables, ACleanFileGivesStandardisedNumbersAndAnIdForEachCell) {
  const Data data = Must(LoadTable(std::string(kHeader) + kRows));
  EXPECT_THAT(data.classes, ElementsAre("no", "yes"));
  EXPECT_THAT(data.train.labels, ElementsAre(1, 0, 1));
  EXPECT_THAT(data.train.numbers, ElementsAre(-1, 0, 1));
  EXPECT_THAT(data.schema->names(), ElementsAre("age", "city", "note"));
  EXPECT_EQ(std::set(data.train.ids.begin(), data.train.ids.end()).size(), 9);
  EXPECT_THAT(data.notes,
              testing::Contains(HasSubstr("number: mean 35.75, deviation 5.75; 1 missing")));
}

TEST(Tables, FilesAsPeopleSaveThemGiveTheSameExamples) {
  const std::string clean = std::string(kHeader) + kRows;
  const auto expected = Contents(Must(LoadTable(clean)));
  for (const std::string& variant : {
           Replaced(clean, ",", ";"),
           Replaced(clean, ",", "\t"),
           Replaced(clean, ",", "|"),
           Replaced(clean, ",", ", "),
           Replaced(clean, "\n", "\r\n"),
           Replaced(clean, "\n", "\r"),
           "\xEF\xBB\xBF" + clean,
           clean.substr(0, clean.size() - 1),
           "\n\n" + Replaced(clean, "no\n", "no\n\n,,,\n  \n") + ",,,\n",
           "Customers by label, 2026\n\n" + clean,
           "Report,,,\nlabel,,,\n,,,\n" + clean,
           "sep=;\n" + Replaced(clean, ",", ";"),
           std::string("AGE, City ,\"Note\",Label\n") + kRows,
           Replaced(clean, "\n,K", "\n?,K"),
           Replaced(clean, "5,,", "5,NA,"),
           Replaced(Replaced(Replaced(clean, "yes\n", "yes,,\n"), "no\n", "no,,\n"), "label\n",
                    "label,,\n"),
           Replaced(clean, "no\n", "no\nage,city,note,label\n"),
           Replaced(clean, "30,Lyon", "\"3e1\",\"Lyon\""),
           Gzip(clean),
           Gzip(kHeader) + Gzip(kRows),
           std::string(",label,note,city,age\n0,yes,\"one\ntwo "
                       "\"\"2\"\"\",Lyon,30\n1,no,b,Köln,\n2,yes,c,,41.5\n"),
       }) {
    const absl::StatusOr<Data> data = LoadTable(variant);
    ASSERT_OK(data) << variant;
    EXPECT_EQ(Contents(*data), expected) << variant;
  }
  for (const std::string& variant :
       {std::string(kRows), "Title\n" + Replaced(kRows, ",", ";"), clean}) {
    EXPECT_EQ(Contents(Must(LoadTable(variant, {.columns = "age,city,note,label"}, "a.data"))),
              expected)
        << variant;
  }
}

TEST(Tables, WhatIsPassedOverIsNoted) {
  const Data data = Must(LoadTable("Title\nby someone\n,x,label\n0,a,1\n1,b,2\n"));
  EXPECT_THAT(data.notes, testing::IsSupersetOf({HasSubstr("2 lines above the table"),
                                                 HasSubstr("has no name is ignored")}));
}

TEST(Tables, StrayQuotesSwallowNoRecords) {
  const Data data = Must(
      LoadTable("label\ttext\n1\t\"Jaws\" is great\n0\tbad\n1\tscreen is 15\"\n0\t5\" disk\n"));
  EXPECT_THAT(data.train.labels, ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(Must(LoadTable("label,text\n1,\"a\n0,b\n1,c\"\n0,d\n")).notes,
              testing::Contains(HasSubstr("a.csv:2, has 3 lines")));
}

TEST(Tables, WrappedHeadingsAndCodesWithAZeroFractionAreRead) {
  const Data data = Must(LoadTable("\"User\nID\",label\n12,NA\n12.0,1.5\n13,None\n",
                                   {.label_map = "NA:america,1.5:half"}, "day_1.csv"));
  EXPECT_THAT(data.schema->names(), ElementsAre("user id"));
  EXPECT_THAT(data.classes, ElementsAre("america", "half", "None"));
  EXPECT_EQ(data.train.ids[0], data.train.ids[1]);
  EXPECT_NE(data.train.ids[0], data.train.ids[2]);
}

TEST(Tables, KindsAreInferredUnlessTheyAreGiven) {
  using Kind = Column::Kind;
  EXPECT_EQ(KindOfCells({"1", "2.5", "-3e2", "?"}), Kind::kNumber);
  EXPECT_EQ(KindOfCells({"1", "1", "2", "2", "1", "1", "2", "2", "2"}), Kind::kRecurringNumber);
  EXPECT_EQ(KindOfCells({"1", "x", "y"}), Kind::kText);
  EXPECT_EQ(KindOfCells({"01234", "56789"}), Kind::kText);
  EXPECT_EQ(KindOfCells({"9007199254740993", "9007199254740992"}), Kind::kText);
  for (const char* name : {"User_ID", "movieId", "id"})
    EXPECT_EQ(KindOfCells({"1", "2"}, name), Kind::kText);
  EXPECT_EQ(KindOfCells({"1", "None", "2"}, "paid"), Kind::kNumber);
  EXPECT_EQ(KindOfCells({"1.2.3", "10.0.0.1", "2026-01-02"}), Kind::kText);
  EXPECT_EQ(KindOfCells({"where is my card", "it has not come"}), Kind::kWords);
  EXPECT_EQ(KindOfCells({"1", "2"}, "x", {.numeric = ""}), Kind::kText);
  EXPECT_EQ(KindOfCells({"1,5", "2,5"}, "x", {.text = "X"}), Kind::kText);
  EXPECT_EQ(KindOfCells({"01", "02"}, "x", {.numeric = "x"}), Kind::kNumber);
}

TEST(Tables, MistakesAreNamedWithTheirLines) {
  std::string mostly_numbers = "x,label\n";
  for (int i = 0; i < 20; ++i) absl::StrAppend(&mostly_numbers, i, ",", i % 2, "\n");
  std::string dashes = "x,label\n";
  std::string amounts = "x,label\n";
  for (int i = 0; i < 101; ++i) {
    absl::StrAppend(&dashes, i, ",a\n-,b\n");
    absl::StrAppend(&amounts, "a,", i, "\n");
  }
  const std::string small = "x,label\n1,a\n2,b\n";
  const std::vector<std::tuple<std::string, DataOptions, std::string>> mistakes = {
      {"x;label\n1.5;a\n2,5;b\n",
       {},
       "a.csv:3: in column 'x', '2,5' needs a decimal comma, but '1.5'"},
      {"x,label\n1%,a\n2%,b\n", {}, "a.csv:2: column 'x' holds numbers, but '1%' has a unit"},
      {"x,label\n$1,a\n€2,b\n",
       {},
       "a.csv:3: column 'x' holds amounts in $, but '€2' is in another"},
      {mostly_numbers + "n.a.,1\n", {}, "a.csv:22: column 'x' holds numbers, but 'n.a.' is not"},
      {small + "inf,a\n", {.numeric = "x"}, "a.csv:4: column 'x' holds numbers, but 'inf'"},
      {small + "2,5,a\n", {}, "a.csv:4: the record has 3 cells, not 2"},
      {small + "3\n", {}, "a.csv:4: the record has 1 cells, not 2"},
      {small + "3,\n", {}, "a.csv:4: the label is missing"},
      {small + "3,NA\n", {}, "a.csv:4: the label is missing"},
      {small + "3,0.5\n", {}, "a.csv:4: the label '0.5' is not a whole number; to predict amounts"},
      {small, {.task = "regress"}, "a.csv:2: the label 'a' is not a number"},
      {small + "\"3,a\n4,b\n", {}, "a.csv:4: a quote is never closed"},
      {small + "\"3,a\n\"4,b\n", {}, "a.csv:4: a quote is not closed"},
      {small + "caf\xe9,a\n",
       {},
       "a.csv:4: the line is not UTF-8; name the file's encoding, as in --encoding"},
      {std::string("\xff\xfex\0,\0", 6), {}, "a.csv:1: the line holds a zero byte"},
      {"x,X,label\n1,2,3\n", {}, "two columns are named 'x'"},
      {"x,price\n1,2\n", {}, "no header has the column 'label'; see --label"},
      {small, {.label = "lable"}, "no header has the column 'lable'"},
      {small, {.ignore = "z"}, "it has no column 'z'"},
      {"1,2\n1,2,a\n",
       {.label = "c", .columns = "a,b,c"},
       "a.csv:1: the line, '1, 2', has 2 cells"},
      {small, {.valid = "x,label\n1,a\n1,b.\n"}, "valid:3: the label 'b.' is not in the training"},
      {small, {.valid = "x,label\nz,a\n"}, "valid:2: column 'x' holds numbers"},
      {small, {.valid = "z,label\n1,a\n"}, "valid: it has no column 'x'"},
      {small, {.valid_fraction = 1e-9}, "leaves one side empty"},
      {"", {}, "there are no examples"},
      {"a,1,x\nb,2,x\nclass,3,y\nd,4,y\n", {}, "a.csv:1: the line"},
      {"colour,size,label\nred,1,a\n", {.columns = "a,b,label"}, "a.csv:1: the line"},
      {dashes, {}, "a.csv:3: column 'x' holds numbers, but '-' is not a number"},
      {Replaced(Replaced(dashes, ",", ";"), ";a", ",5;a"), {}, "'-' is not a number"},
      {"x;label\n594;a\n2.174;b\n", {}, "a.csv:3: in column 'x', the point of '2.174' may part"},
      {amounts, {}, "101 different labels; to predict amounts, pass --task regress"},
      {small, {.numeric = "x", .text = "x"}, "in both --numeric and --text"},
      {"x,label\n", {}, "there are no examples"},
      {"label" + std::string(Splitter::kMaxColumns, ',') + "x\n",
       {},
       "a.csv:1: there are more than 20000 columns"},
      {Gzip(small).substr(0, 20), {}, "cut off"},
  };
  for (const auto& [text, options, message] : mistakes)
    EXPECT_ERROR(LoadTable(text, options), message);
}

TEST(Tables, ALabelMapJoinsSpellings) {
  const Data data =
      Must(LoadTable("x,class\n1,>50K\n2,<=50K\n", {.valid = "x,class\n1,<=50K.\n2,>50K.\n",
                                                    .label_map = "<=50K.:<=50K, >50K.:>50K"}));
  EXPECT_THAT(data.classes, ElementsAre("<=50K", ">50K"));
  EXPECT_THAT(data.valid.labels, ElementsAre(0, 1));
}

TEST(Tables, CriteosLayoutIsReadLikeItsCsv) {
  const std::string clicks = GeneratedClicks(1, 200);
  const Data data = Must(LoadTable(clicks, {}, "day_0"));
  EXPECT_EQ(data.train.size(), 200);
  EXPECT_EQ(data.train.fields, 39);
  EXPECT_EQ(data.train.numbers_each, 13);
  const std::string csv = absl::StrJoin(CriteoColumns(), ",") + "\n" + Replaced(clicks, "\t", ",");
  EXPECT_EQ(Contents(Must(LoadTable(csv, {.format = "criteo"}))), Contents(data));
}

}  // namespace
}  // namespace kvtrain
