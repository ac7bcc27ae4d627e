#include <bit>
#include <cmath>

#include "kvstore/blob/output_file.h"
#include "kvstore/checkpoint/model_writer.h"
#include "kvstore/format/finite_check.h"
#include "kvstore/format/safetensors.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"
#include "worker/report/event_file.h"
#include "worker/report/progress.h"

namespace kvtrain {
namespace {

TEST(EventFile, HoldsCheckedRecordsOfScalars) {
  // 0xe3069283 is the published check value of CRC-32C.
  EXPECT_EQ(MaskedCrc("123456789"), std::rotr(0xe3069283U, 15) + 0xa282ead8U);

  const Scratchpad pad;
  EXPECT_OK(Must(EventFile::Create(pad.Path("run"))).AddScalar("loss", 7, 0));
  const std::string bytes = ReadFile(std::filesystem::directory_iterator(pad.Path("run"))->path());
  std::vector<proto::Event> events;
  for (std::string_view rest = bytes; !rest.empty();) {
    const auto length = LoadAt<uint64_t>(rest.data());
    const std::string body(rest.substr(12, length));
    ASSERT_EQ(LoadAt<uint32_t>(&rest[8]), MaskedCrc(rest.substr(0, 8)));
    ASSERT_EQ(LoadAt<uint32_t>(&rest[12 + length]), MaskedCrc(body));
    ASSERT_TRUE(events.emplace_back().ParseFromString(body));
    rest.remove_prefix(length + 16);
  }
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].file_version(), "brain.Event:2");
  EXPECT_EQ(events[1].step(), 7);
  EXPECT_EQ(events[1].summary().value(0).tag(), "loss");
  EXPECT_TRUE(events[1].summary().value(0).has_simple_value());
}

TEST(EventFile, IsCutAtAStepOrAtATornRecord) {
  const Scratchpad pad;
  EventFile events = Must(EventFile::Create(pad.Path("run")));
  const std::filesystem::path path = std::filesystem::directory_iterator(pad.Path("run"))->path();
  std::vector<std::string> after;
  for (const uint64_t step : {7, 8, 9}) {
    ASSERT_OK(events.AddScalar("loss", step, 1));
    after.push_back(ReadFile(path));
  }
  std::filesystem::resize_file(path, after[2].size() - 1);
  ASSERT_OK(EventFile::DropFrom(pad.Path("run"), 100));
  EXPECT_EQ(ReadFile(path), after[1]);
  ASSERT_OK(EventFile::DropFrom(pad.Path("run"), 8));
  EXPECT_EQ(ReadFile(path), after[0]);
}

TEST(Safetensors, HasAPaddedHeaderAndThenTheValues) {
  const Scratchpad pad;
  const std::vector<int64_t> ids = {-1};
  const Floats rows = {2};
  SafetensorsWriter file;
  file.AddVector("i", "I64", std::as_bytes(std::span(ids)));
  file.Add("f", "F32", {1, 1}, [&](ByteSink& sink) {
    sink.Append(std::as_bytes(std::span(rows)));
    return absl::OkStatus();
  });
  ASSERT_OK(file.Seal({{"k", "v"}}).status());
  ASSERT_OK(file.WriteFile(pad.Path("m")));
  const std::string header =
      R"({"__metadata__":{"k":"v"},"f":{"data_offsets":[8,12],"dtype":"F32","shape":[1,1]},)"
      R"("i":{"data_offsets":[0,8],"dtype":"I64","shape":[1]}} )";
  EXPECT_EQ(ReadFile(pad.Path("m")), std::string("\x88\0\0\0\0\0\0\0", 8) + header +
                                         std::string(8, '\xff') + std::string("\0\0\0\x40", 4));
}

TEST(ModelWriter, NamesRowsThatAreNotFiniteAndRefusesATableThatChanges) {
  const Scratchpad pad;
  Floats row = {1, std::nanf("")};
  ModelWriter model(ExportType::kInt8);
  ASSERT_OK(model.AddTable("t", 2, [&](RowSource::Columns /*columns*/, ModelWriter::TakeRows take) {
    return take(std::vector<int64_t>{7}, row);
  }));
  EXPECT_EQ(model.nonfinite_tensors(), std::vector<std::string>{"t.scales"});
  row[1] = 2;
  EXPECT_ERROR(model.Write(pad.Path("m"), {}), "changed while it was exported");
  EXPECT_FALSE(std::filesystem::exists(pad.Path("m")));
}

TEST(OutputFile, AFullDiskIsAnError) {
  EXPECT_ERROR(Must(OutputFile::Open("/dev/full", OutputFile::Mode::kAppend)).Write("x"),
               "cannot write /dev/full: No space left");
}

TEST(AllFinite, KnowsTheExponentOfEachType) {
  const auto finite = [](const char* dtype, auto value) {
    return AllFinite({"t", dtype, {1}, std::as_bytes(std::span(&value, 1))});
  };
  EXPECT_TRUE(finite("F64", 1e308) && finite("F32", 3e38F) && finite("I32", -1));
  EXPECT_TRUE(finite("F16", uint16_t{0x7bff}) && finite("BF16", uint16_t{0x7f7f}));
  EXPECT_FALSE(finite("F64", -HUGE_VAL) || finite("F32", NAN));
  EXPECT_FALSE(finite("F16", uint16_t{0x7c00}) || finite("BF16", uint16_t{0xff80}));
}

TEST(FormatBytes, KeepsThreeDigits) {
  EXPECT_EQ(FormatBytes(0), "0 B");
  EXPECT_EQ(FormatBytes(999'900), "1 MB");
  EXPECT_EQ(FormatBytes(1'234'000'000), "1.23 GB");
}

}  // namespace
}  // namespace kvtrain
