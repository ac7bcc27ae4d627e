#include <array>

#include "absl/strings/str_replace.h"
#include "tests/support/checks.h"
#include "tests/worker/data/table_texts.h"

namespace kvtrain {
namespace {

std::vector<uint64_t> IdsOf(const Data& data, absl::string_view cell) {
  // Through JSON, as a model has it.
  const Schema schema = Must(Schema::FromJson(data.schema->ToJson(), data.rules));
  Example example;
  EXPECT_TRUE(schema.Encode({&cell, 1}, std::array<size_t, 1>{0}, schema.marks(), example).ok());
  std::vector<uint64_t> ids;
  for (const Feature& feature : example.features) ids.push_back(feature.id);
  return ids;
}

TEST(Spellings, AnotherCaseOrFormIsTheSameValue) {
  const Data data = Must(LoadTable(TableOf({"Zürich", "Gießen", "Αθήνας", "AB 12"})));
  EXPECT_EQ(IdsOf(data, "ZU\u0308RICH"), IdsOf(data, "Zürich"));
  EXPECT_EQ(IdsOf(data, "GIESSEN"), IdsOf(data, "Gießen"));
  EXPECT_EQ(IdsOf(data, "ΑΘΉΝΑΣ"), IdsOf(data, "Αθήνας"));
  EXPECT_EQ(IdsOf(data, "ａｂ\u00a012\u00a0"), IdsOf(data, "AB 12"));
  EXPECT_NE(IdsOf(data, "Zurich"), IdsOf(data, "Zürich"));

  const Data prose = Must(LoadTable(TableOf({"où est l'été", "it has not come"})));
  EXPECT_EQ(IdsOf(prose, "«OU\u0300 EST L’ÉTÉ»"), IdsOf(prose, "où est l'été"));
}

TEST(Spellings, ThoseThatTrainingHasAreToldApart) {
  const Data data = Must(LoadTable(TableOf({"mW", "MW", "kW", "NA", ""})));
  EXPECT_NE(IdsOf(data, "mW"), IdsOf(data, "MW"));
  EXPECT_EQ(IdsOf(data, "mw").front(), IdsOf(data, "MW").front());
  EXPECT_EQ(IdsOf(data, "KW"), IdsOf(data, "kW"));
  EXPECT_NE(IdsOf(data, "NA"), IdsOf(data, ""));
  EXPECT_EQ(IdsOf(data, "na"), IdsOf(data, "NA"));

  const Data one_gap = Must(LoadTable(TableOf({"a", "NA"})));
  EXPECT_EQ(IdsOf(one_gap, ""), IdsOf(one_gap, "NA"));
}

TEST(Spellings, TooManyToListAreAllToldApart) {
  const auto id = [](uint64_t index) { return RandomBits(0, index + 1); };
  SpellingTracker tracker(64);
  for (uint64_t i = 0; i < 50; ++i) tracker.Observe(id(i), 1);
  EXPECT_FALSE(tracker.Result().Has(id(49)));
  tracker.Observe(id(49), 2);
  EXPECT_TRUE(tracker.Result().Has(id(49)));
  EXPECT_FALSE(tracker.Result().Has(id(0)));
  for (uint64_t i = 0; i < 1000; ++i) tracker.Observe(id(i / 2), 1 + i % 2);
  EXPECT_TRUE(tracker.Result().Has(id(5000)));
}

TEST(Spellings, ColumnsAreFoundInAnyCaseOrForm) {
  const std::string rows = "\n1,a,x\n2,b,y\n";
  const Data data = Must(LoadTable("Größe,Été,Äther" + rows,
                                   {.valid = "GRÖSSE,E\u0301TÉ,äther" + rows, .label = "ÄTHER"}));
  EXPECT_EQ(data.valid.ids, data.train.ids);
  EXPECT_EQ(Contents(Must(LoadTable("grösse,été,äther" + rows, {.label = "a\u0308ther"}))),
            Contents(data));
  EXPECT_EQ(Must(LoadTable("m²,m2,label" + rows)).train.fields, 2);
  EXPECT_ERROR(LoadTable("m²,m2,label" + rows, {.valid = "m2,z,label" + rows}), "it has no column");
}

TEST(Spellings, LabelsInAnotherCaseAreOneClassUnlessMappedApart) {
  const std::string text = "x,label\n1,Été\n2,hiver\n3,ÉTÉ\n4,None\n";
  const Data data = Must(LoadTable(text, {.valid = "x,label\n1,HIVER\n2,none\n"}));
  EXPECT_THAT(data.classes, ElementsAre("hiver", "None", "Été"));
  EXPECT_THAT(data.train.labels, ElementsAre(2, 0, 2, 1));
  EXPECT_THAT(data.valid.labels, ElementsAre(0, 1));
  EXPECT_THAT(Must(LoadTable(text, {.label_map = "été:1,NONE:0"})).train.labels,
              ElementsAre(1, 2, 1, 0));
  EXPECT_THAT(Must(LoadTable("x,label\n1,a\n2,A\n", {.label_map = "a:a,A:A"})).classes,
              ElementsAre("A", "a"));
}

TEST(Spellings, TheLabelNaIsAClassAmongCodes) {
  EXPECT_THAT(
      Must(LoadTable("x,label\n1,NA\n2,EU\n3,APAC\n", {.valid = "x,label\n1,NA\n"})).classes,
      ElementsAre("APAC", "EU", "NA"));
  EXPECT_ERROR(LoadTable("x,label\n1,YES\n2,NA\n3,NO\n"), "a.csv:3: the label is missing");
}

TEST(Spellings, AModelOfTheLiteralRulesKeepsThem) {
  const std::string columns =
      R"({"columns":[{"deviation":1.0,"kind":"text","mean":0.0,"name":"x"}],"file_columns":[],"label":"label"})";
  const Preprocessing earlier{
      {"Yes", "no", "É", "é"}, {}, Must(Schema::FromJson(columns, kLiteralRules)), kLiteralRules};
  const Data data =
      Must(LoadTable("x,label\nOslo,no\nOSLO,Yes\n,é\nNA,É\n", {.inherited = earlier}));
  EXPECT_EQ(data.schema->ToJson(), columns);
  EXPECT_THAT(data.train.labels, ElementsAre(1, 0, 3, 2));
  EXPECT_NE(IdsOf(data, "Oslo"), IdsOf(data, "OSLO"));
  EXPECT_EQ(IdsOf(data, ""), IdsOf(data, "NA"));
}

// For text of Latin-1 characters, one byte each.
std::string Utf16(const std::string& latin, bool big_endian) {
  std::string bytes = big_endian ? "\xfe\xff" : "\xff\xfe";
  for (const char letter : latin)
    bytes += big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return bytes;
}

TEST(Encodings, AStreamGivesTheSameExamplesInAnyOfThem) {
  std::string text = "città,label\r\n";
  for (int i = 0; i < 3000; ++i)
    absl::StrAppend(&text, "Köln", std::string(i % 97, '-'), ",", i % 2, "\r\n");
  const std::string latin = absl::StrReplaceAll(text, {{"à", "\xe0"}, {"ö", "\xf6"}});
  const Scratchpad pad;
  const auto ids = [&](const std::string& bytes, const char* encoding) {
    const Data data = Must(LoadData({.train = pad.Write("table", bytes),
                                     .encoding = encoding,
                                     .max_buffer_records = 8,
                                     .index_limits = {50, 40}}));
    const std::unique_ptr<Batches> batches =
        data.train_stream->Shuffled({.batch_size = 3000}, 0, 0);
    return Must(batches->Next()).data->ids;
  };
  const std::vector<uint64_t> expected = ids(text, "");
  EXPECT_EQ(ids(latin, "cp1252"), expected);
  EXPECT_EQ(ids(Utf16(latin, false), "utf-16"), expected);
  EXPECT_EQ(ids(Gzip(Utf16(latin, true)), "UTF-16"), expected);
}

TEST(Encodings, MistakesAreNamed) {
  const std::string sparse = Utf16("0 1:1\n1 2:1\n", false);
  EXPECT_THAT(Must(LoadTable(sparse, {.encoding = "utf-16"}, "a.txt")).train.ids,
              ElementsAre(1, 2));
  EXPECT_ERROR(LoadTable(sparse, {}, "a.txt"), "needs --encoding utf-16");
  EXPECT_ERROR(LoadTable(sparse + "1", {.encoding = "utf-16"}, "a.txt"),
               "a.txt:3: the line is not utf-16");
  EXPECT_ERROR(LoadTable("x,label\na,0\n\xe9,1\n", {.encoding = "ascii"}),
               "a.csv:3: the line is not ascii");
  EXPECT_ERROR(LoadTable("", {.encoding = "ansi"}), "--encoding 'ansi' is none of the names");
}

}  // namespace
}  // namespace kvtrain
