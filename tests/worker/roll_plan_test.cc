#include <set>

#include "tests/support/checks.h"
#include "worker/roll_call/plan.h"

namespace kvtrain::roll {
namespace {

using Ranks = std::set<size_t>;

// Steps take a second, and batches have one example.
class Crew {
 public:
  explicit Crew(Course course) : course_(std::move(course)) {}

  // `newcomers` are present without having done anything.
  const Plan& Call(const Ranks& absent = {}, const Ranks& newcomers = {}, bool stop = false) {
    std::vector<Answer> answers(course_.batches.size());
    for (size_t rank = 0; rank < answers.size(); ++rank) {
      if (absent.contains(rank)) continue;
      answers[rank] = {.present = true, .asks_to_stop = stop};
      if (newcomers.contains(rank) || plan_.present[rank] == 0) continue;
      answers[rank].finished = true;
      answers[rank].examples = plan_.stints[rank].count;
      answers[rank].seconds = static_cast<double>(plan_.steps);
    }
    return plan_ = NextPlan(course_, plan_, answers);
  }

  const Plan& plan() const { return plan_; }

 private:
  const Course course_;
  Plan plan_ = PlanBefore(Position::AtStart(course_.batches.size()), /*resumed=*/false);
};

constexpr std::chrono::seconds kTenSteps(10);

TEST(RollPlan, UndisturbedWorkersKeepToTheirOwnSharesAndStopAtCheckpoints) {
  Crew crew({{20, 20, 19}, /*epochs=*/2, /*checkpoint_every=*/15, kTenSteps});
  std::string story;
  while (crew.Call().task != Task::kFinished) {
    const Plan& plan = crew.plan();
    story += plan.task == Task::kTrain   ? std::to_string(plan.steps) + " "
             : plan.task == Task::kSave  ? "save "
             : plan.task == Task::kBegin ? "begin "
                                         : "review ";
    for (size_t rank = 0; plan.task == Task::kTrain && rank < 3; ++rank) {
      EXPECT_EQ(plan.stints[rank].share, rank);
      EXPECT_EQ(plan.stints[rank].first, plan.position.step % 20);
    }
  }
  EXPECT_EQ(story, "begin 1 10 4 save 5 review 10 save 10 save review ");
  EXPECT_EQ(crew.plan().position.examples, 2 * 59);
}

TEST(RollPlan, OneLossInSixtyFourCostsAboutASixtyFourth) {
  Crew crew({std::vector<uint64_t>(64, 630), /*epochs=*/1, 0, kTenSteps});
  while (crew.Call({0}).task != Task::kFinished) EXPECT_EQ(crew.plan().Leader(), 1);
  EXPECT_EQ(crew.plan().position.step, 640);
  EXPECT_EQ(crew.plan().position.examples, 64 * 630);
}

TEST(RollPlan, ATaskIsSetAgainUntilItsLeaderHasFinishedIt) {
  Crew crew({{1, 1}, /*epochs=*/1, /*checkpoint_every=*/1});
  for (const Task task : {Task::kBegin, Task::kTrain, Task::kSave, Task::kReview}) {
    ASSERT_EQ(crew.Call().task, task);
    if (task == Task::kTrain) continue;
    EXPECT_EQ(crew.Call({}, /*newcomers=*/{0}).task, task);
    EXPECT_EQ(crew.Call(/*absent=*/{0}).task, task);
    EXPECT_EQ(crew.Call({}, {0, 1}).task, task);
  }
  EXPECT_EQ(crew.Call({1}).task, Task::kFinished);
  EXPECT_EQ(crew.Call({0}, {1}).task, Task::kFinished);
}

TEST(RollPlan, ARunStopsOnlyOnceItIsSaved) {
  Crew crew({{5, 5}, /*epochs=*/1});
  EXPECT_EQ(crew.Call().task, Task::kBegin);
  EXPECT_EQ(crew.Call({}, {}, /*stop=*/true).task, Task::kSave);
  EXPECT_EQ(crew.Call({0}).task, Task::kSave);
  EXPECT_EQ(crew.Call({0}).task, Task::kStopped);
}

TEST(RollPlan, WhoeverComesAndGoesEveryBatchIsFinishedInEveryEpoch) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    Course course{std::vector<uint64_t>(1 + random.Below(8)), 3, random.Below(20), kTenSteps};
    for (uint64_t& batches : course.batches) batches = random.Below(60);
    ++course.batches[0];
    uint64_t total = 0;
    for (const uint64_t batches : course.batches) total += 3 * batches;

    Crew crew(course);
    std::set<std::array<uint64_t, 3>> finished;
    for (int calls = 0; crew.plan().task != Task::kFinished; ++calls) {
      ASSERT_LT(calls, 5000) << seed;
      const Plan last = crew.plan();
      Ranks absent;
      Ranks newcomers;
      for (size_t rank = 0; rank < course.batches.size(); ++rank) {
        if (random.Below(4) == 0) absent.insert(rank);
        if (random.Below(8) == 0) newcomers.insert(rank);
      }
      absent.erase(random.Below(course.batches.size()));
      for (size_t rank = 0; rank < course.batches.size(); ++rank) {
        const auto [share, first, count] = last.stints[rank];
        ASSERT_LE(first + count, course.batches[share]) << seed;
        ASSERT_TRUE(count == 0 || last.present[rank] != 0) << seed;
        if (absent.contains(rank) || newcomers.contains(rank)) continue;
        for (uint64_t i = 0; i < count; ++i)
          finished.insert({last.position.epoch, share, first + i});
      }
      crew.Call(absent, newcomers);
    }
    EXPECT_EQ(finished.size(), total) << seed;
    EXPECT_EQ(crew.plan().position.examples, total) << seed;
  }
}

TEST(RollPosition, SurvivesJsonExactly) {
  const Position position{2, 77, {3, 4}, {0.1, 1e-300}, 7, uint64_t{1} << 60, 1.0 / 3, {1, 2, 3}};
  const nlohmann::json json = nlohmann::json::parse(position.ToJson().dump());
  EXPECT_EQ(Must(Position::FromJson(json, 2)), position);
  EXPECT_ERROR(Position::FromJson(json, 3), "is of 2 workers, not 3");
  EXPECT_ERROR(Position::FromJson({{"epoch", "x"}}, 2), "cannot be read");
}

}  // namespace
}  // namespace kvtrain::roll
