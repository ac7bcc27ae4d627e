#include "absl/strings/str_format.h"
#include "tests/support/checks.h"
#include "tests/worker/data/table_texts.h"
#include "worker/data/text/lists.h"
#include "worker/data/text/times.h"

namespace kvtrain {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Times, TheUsualSpellingsOfOneMomentAgree) {
  constexpr double kMoment = 1711892700;  // 2024-03-31 13:45:00 UTC
  for (const char* cell :
       {"2024-03-31 13:45", "2024-03-31T13:45:00Z", "2024-03-31T13:45:00.250", "2024/3/31 13:45:00",
        "2024-03-31 15:45:00+02:00", "2024-03-31 08:45:00-05", "2024-03-31 13:45:00 UTC",
        "31.03.2024 13:45", "31/03/2024 13:45", "3/31/24 1:45 PM", "31-Mar-24 13:45",
        "March 31st, 2024, 1:45 pm", "Sun, 31 Mar 2024 13:45:00 GMT", "1711892700",
        "1711892700000"}) {
    EXPECT_EQ(ReadTime(cell, DateOrder::kUnknown), kMoment) << cell;
  }
  EXPECT_EQ(ReadTime("20240331", DateOrder::kUnknown), ReadTime("2024-03-31", DateOrder::kUnknown));
  EXPECT_EQ(ReadTime("12:05 am", DateOrder::kUnknown), 300);
}

TEST(Times, WhatIsNoTimeOrCouldBeTwoIsRefused) {
  for (const char* cell : {"2023-02-29", "2024-13-01", "2024-03-31 24:00", "1.2.10", "10.0.0.1",
                           "May", "2024-03-31 noon", "555-12-3456", "3/4/2024", "41", "1 2 2024"}) {
    EXPECT_EQ(ReadTime(cell, DateOrder::kUnknown), std::nullopt) << cell;
  }
  EXPECT_EQ(ReadTime("3/4/2024", DateOrder::kDayFirst),
            ReadTime("2024-04-03", DateOrder::kUnknown));
  EXPECT_EQ(ReadTime("3/4/2024", DateOrder::kMonthFirst),
            ReadTime("2024-03-04", DateOrder::kUnknown));
  EXPECT_EQ(ReadTime("31/3/2024", DateOrder::kMonthFirst), std::nullopt);
}

TEST(Times, AColumnShowsItsOrderAndBecomesFourFields) {
  const Data iso = Must(LoadTable(TableOf({"2024-03-04", "2024-03-25", "", "2024-04-03"})));
  for (const auto& cells : {std::vector<std::string>{"4/3/2024", "25/3/2024", "", "3/4/2024"},
                            {"3/4/2024", "3/25/2024", "NA", "4/3/2024"}}) {
    EXPECT_EQ(Contents(Must(LoadTable(TableOf(cells)))), Contents(iso));
  }
  ASSERT_EQ(iso.train.fields, 4);
  const auto id = [&](size_t example, size_t field) { return iso.train.ids[4 * example + field]; };
  EXPECT_EQ(id(0, 2), id(1, 2)) << "both are Mondays";
  EXPECT_NE(id(0, 2), id(3, 2));
  EXPECT_EQ(id(0, 3), id(1, 3)) << "both are in March";
  EXPECT_NE(id(0, 3), id(3, 3));
  EXPECT_LT(iso.train.numbers[0], iso.train.numbers[1]);
}

TEST(Times, AnUnclearOrderLeavesTextAndAnotherOrderIsAnError) {
  EXPECT_THAT(Must(LoadTable(TableOf({"1/2/2024", "3/4/2024"}))).column_notes,
              ElementsAre(HasSubstr("not times, since the order of day and month is unclear")));
  EXPECT_ERROR(
      LoadTable(TableOf({"25/3/2024", "3/4/2024"}), {.valid = TableOf({"3/25/2024"})}),
      "valid:2: column 'x' holds times, but '3/25/2024' has its day and month in another order");
}

TEST(Times, NumbersAreTimesOnlyUnderSuchAName) {
  const auto kind = [](const char* name) {
    const Data data = Must(LoadTable(TableOf({"1711892700", "1711992700"}, ",", name)));
    return data.schema.value_or(Schema()).columns().at(0).kind;
  };
  EXPECT_EQ(kind("timestamp"), Column::Kind::kTime);
  EXPECT_EQ(kind("revenue"), Column::Kind::kNumber);
  EXPECT_EQ(kind("candidate_id"), Column::Kind::kText);
}

TEST(Lists, TheUsualSpellingsHaveTheSameItems) {
  const auto items = [](const char* cell) {
    std::vector<std::string> found;
    ForEachListItem(cell, [&](absl::string_view item) { found.emplace_back(item); });
    return found;
  };
  for (const char* cell : {"Film Noir|War", " Film Noir | War|", R"(["Film Noir", "War", null])",
                           "['Film Noir' 'War']", "[Film Noir, War]", R"({"Film Noir",War})"}) {
    EXPECT_THAT(items(cell), ElementsAre("Film Noir", "War")) << cell;
  }
  EXPECT_THAT(items("[ 7 12\n 3]"), ElementsAre("7", "12", "3"));
  EXPECT_THAT(items(R"(["a,\"b", "c|d"])"), ElementsAre("a,\"b", "c|d"));
}

TEST(Lists, ACellIsABagOfItsItemsAndHasOneKeyInAnyOrder) {
  const Data barred = Must(LoadTable(TableOf({"a|b", "B|a", "a", ""})));
  EXPECT_EQ(Contents(Must(LoadTable(TableOf({"[a, b]", "['b', 'a']", "[a]", "[]"})))),
            Contents(barred));
  const std::vector<uint64_t>& ids = barred.train.ids;
  ASSERT_THAT(barred.train.offsets, ElementsAre(0, 3, 6, 8, 9));
  EXPECT_THAT(std::vector(&ids[3], &ids[6]), ElementsAre(ids[0], ids[2], ids[1]));
  EXPECT_EQ(ids[7], ids[1]);
  EXPECT_NE(ids[6], ids[0]);
}

TEST(ValidAfter, LaterRowsValidateAndDoNotShapeTheSchema) {
  std::string text = "day,x,label\n";
  for (int day = 1; day <= 20; ++day)
    absl::StrAppendFormat(&text, "%d/2/2024,%d,%d\n", day, day, day % 2);
  for (const char* bound : {"day=2024-02-15", "Day=15/2/2024", "x=15"}) {
    const Data data = Must(LoadTable(text, {.valid_after = bound, .hold_out = true}));
    EXPECT_EQ(data.train.size(), 15);
    EXPECT_EQ(data.valid.size(), 5);
    EXPECT_DOUBLE_EQ(data.schema.value_or(Schema()).columns().at(1).scale.mean, 8);
  }
  EXPECT_ERROR(LoadTable(text, {.valid_after = "x=20"}), "leaves no examples to validate on");
  EXPECT_ERROR(LoadTable(text, {.valid_after = "x=0"}), "leaves no examples to train on");
  EXPECT_ERROR(LoadTable(text, {.valid_after = "x=soon"}), "'soon' is neither a number nor a time");
  EXPECT_ERROR(LoadTable(text + ",3,1\n", {.valid_after = "day=2024-02-15"}),
               "a.csv:22: --valid-after");
}

TEST(Weights, AreRelativeToTheirMeanAndNoFeature) {
  const Data data = Must(LoadTable("x,w,label\na,10,0\nb,30,1\nc,0,1\nd,40,0\n", {.weight = "W"}));
  EXPECT_THAT(data.train.weights, ElementsAre(0.5, 1.5, 0, 2));
  EXPECT_EQ(data.train.fields, 1);
  EXPECT_ERROR(LoadTable("x,w,label\na,1,0\nb,-1,1\n", {.weight = "w"}),
               "a.csv:3: the weight '-1'");
  EXPECT_ERROR(LoadTable("x,w,label\na,,0\nb,1,1\n", {.weight = "w"}), "a.csv:2: the weight ''");
  EXPECT_ERROR(LoadTable("x,w,label\na,0,0\nb,0,1\n", {.weight = "w"}), "all weights are zero");
}

TEST(JsonLines, KeysAreColumnsWhereverTheyFirstCome) {
  std::string json;
  std::string csv = "at.city,late,tags,label\n";
  for (int i = 0; i < 1500; ++i) {
    absl::StrAppendFormat(&json,
                          R"({"label": %d, "at": {"city": "c%d"}, "tags": [%d, "t"]%s})"
                          "\n",
                          i % 2, i % 7, i % 3,
                          i == 1200  ? R"(, "late": NaN)"
                          : i < 1400 ? ""
                                     : R"(, "late": 1.234)");
    absl::StrAppendFormat(&csv, "c%d,%s,%d|t,%d\n", i % 7, i < 1400 ? "" : "1.234", i % 3, i % 2);
  }
  EXPECT_EQ(Contents(Must(LoadTable(json, {}, "a"))), Contents(Must(LoadTable(csv))));
  EXPECT_ERROR(LoadTable(json + "{\"label\": 1,\n", {}, "a"),
               "a:1501: the line is not one JSON object");
  EXPECT_ERROR(LoadTable(R"({"x": 1, "X": 2, "label": 0})", {}, "a"), "the key 'X' comes twice");
}

}  // namespace
}  // namespace kvtrain
