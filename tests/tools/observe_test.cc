// `kvtrain status` and `kvtrain diagnose`.
#include <csignal>
#include <filesystem>

#include "tests/support/counting_job.h"
#include "tests/support/cutting_proxy.h"

namespace kvtrain {
namespace {

using testing::ContainsRegex;

// With no python3 on the PATH, the host's own packages play no part.
Args WithPython(const Scratchpad& pad, const std::string& script) {
  if (!script.empty()) {
    std::filesystem::permissions(pad.Write("python3", "#!/bin/sh\n" + script),
                                 std::filesystem::perms::owner_all);
  }
  return {"PATH=" + pad.Path("")};
}

TEST(Status, ShowsLoadAndWhoHoldsUpARound) {
  const ProcessCluster cluster(2);
  // Each process reports in its own time, so a table may show one of these before the other.
  const auto full_table =
      testing::AllOf(HasSubstr("of key 'w' waits for worker 1, which holds up worker 0"),
                     ContainsRegex("server +0 .* yes +[0-9]+ +[0-9.]+ MB +3 "));
  std::string table;
  nlohmann::json nodes;
  InParallel(2, [&](int rank) {
    const auto kv = cluster.Join(rank);
    Table users = Must(kv->table("users", {.dim = 2, .optimizer = optim::SGD{.lr = 1}}));
    ASSERT_OK(users.push(Ids{1, 2, 3}, Floats(6)));
    ASSERT_OK(kv->init("w", Floats{0}));
    if (rank == 1) {
      EXPECT_TRUE(Eventually([&] {
        Program text({"status", "--scheduler", cluster.address});
        Program json({"status", "--scheduler", cluster.address, "--json"});
        if (text.Wait(60s) != 0 || json.Wait(60s) != 0) return false;
        table = text.out();
        nodes = nlohmann::json::parse(json.out())["nodes"];
        return testing::Value(table, full_table) && nodes[1]["rows"] == 3 &&
               nodes[1]["bytes_received"] > 0 && nodes[2]["stall"].is_string() &&
               nodes[2]["bytes_sent"] > 0;
      })) << table
          << nodes;
    }
    Floats value = {1};
    EXPECT_OK(kv->pushpull("w", value, value));
  });
}

TEST(Diagnose, ReachesARunningJobAndNamesAServerThatItCannot) {
  const Scratchpad pad;
  CountingJob job({"-s", "2", "--timeout=60"});
  job.AwaitProgress("worker", 0);
  Program well({"diagnose", "--job-dir", job.folder()}, "", WithPython(pad, ""));
  EXPECT_EQ(well.Wait(), 0) << well.out();
  EXPECT_THAT(well.out(),
              ContainsRegex("ZeroMQ 4.*cores usable.*the job is running.*ok +server 1"));

  job.Signal("server", 1, SIGSTOP);
  Program ill({"diagnose", "--job-dir", job.folder(), "--timeout=2"}, "", WithPython(pad, ""));
  EXPECT_EQ(ill.Wait(), 1);
  EXPECT_THAT(ill.out(), ContainsRegex("ok +server 0.*PROBLEM +server 1.*-> check that it runs"));
}

TEST(Diagnose, ReportsEveryFaultOfABrokenInstall) {
  const Scratchpad pad;
  pad.Write("libkvtrain_cuda.so", "not a library");
  Program broken({"diagnose"}, "",
                 WithPython(pad, "echo 'ImportError: libgone.so' >&2; exit 1") +
                     Args{"KVTRAIN_TIMEOUT=soon", "LD_LIBRARY_PATH=" + pad.Path("")});
  EXPECT_EQ(broken.Wait(), 1);
  EXPECT_THAT(broken.out(), ContainsRegex("PROBLEM +Python .*libgone.so\n +-> run `pip install"));
  EXPECT_THAT(broken.out(), ContainsRegex("GPU .*libkvtrain_cuda.so: file too short"));
  EXPECT_THAT(broken.out(), ContainsRegex("PROBLEM +settings +KVTRAIN_TIMEOUT must be"));

  const LoopbackPort nobody;
  Program lost({"diagnose", "--scheduler", nobody.address(), "--timeout=0.2"}, "",
               WithPython(pad, "exit 0"));
  EXPECT_EQ(lost.Wait(), 1);
  EXPECT_THAT(lost.out(), HasSubstr("firewall blocks port " + std::to_string(nobody.port())));
}

}  // namespace
}  // namespace kvtrain
