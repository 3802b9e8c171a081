// The energy and tune subcommands and --pace, with a fake sysfs for the meters.
#include <unistd.h>

#include "base/json_value.h"
#include "program.h"
#include "support/sysfs.h"

namespace kinglet::testing {
namespace {

using ::testing::HasSubstr;

class EnergyCommands : public ProgramTest {
 protected:
  Words energy(const Words& more) const {
    Words words = {"energy", "--seconds", "0.01", "--prompt", "20", "--sysfs", sysfs_.path(), model_};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  Sysfs sysfs_;
};

TEST_F(EnergyCommands, CoverEachModelBitWidthAndThreadCount) {
  const std::string packed = home_ / "six.kinglet";
  run_json({"pack", model_, "--bits", "6", "-o", packed});
  const std::string plot = home_ / "plot.svg";
  const Json result = run_json(energy({packed, "--bits", "4,8", "--threads", "1,2", "--plot", plot}));
  std::vector<std::string> decoded;
  for (const Json& row : result["rows"]) {
    EXPECT_FALSE(row["measured"]);
    if (row["phase"] == "decoding") decoded.push_back(row["bits"].get<std::string>() + row["threads"].dump());
  }
  EXPECT_EQ(decoded, (Words{"41", "42", "81", "82", "61", "62"}));
  EXPECT_THAT(content_of(plot), HasSubstr("modelled"));
  EXPECT_TRUE(refused(run(energy({packed, "--plot", packed})), "would be overwritten"));
}

TEST_F(EnergyCommands, UseAMeterOrSayWhyNot) {
  sysfs_.battery("battery", "Charging", 500, 4000);
  EXPECT_THAT(run(energy({})).out, AllOf(HasSubstr("modelled"), HasSubstr("plugged in")));
  EXPECT_TRUE(refused(run(energy({"--meter", "battery"})), "plugged in"));
  sysfs_.battery("battery", "Discharging", 500, 4000);
  EXPECT_THAT(run(energy({})).out, HasSubstr("measured by the battery meter"));
}

TEST_F(EnergyCommands, LaterRunsUseWhatTuneSaved) {
  const Json tuning = run_json({"tune", model_, "--seconds", "4"});
  const Json info = run_json({"info", model_});
  EXPECT_TRUE(info["tuned"]);
  EXPECT_EQ(info["threads"], tuning["threads"]);
  EXPECT_FALSE(run_json({"info", model_, "--profile", "off"})["tuned"]);
  EXPECT_THAT(run({"info", model_, "--profile", tuning["path"], "--bits", "8"}).err,
              HasSubstr("is not used"));
  EXPECT_TRUE(refused(run({"info", model_, "--profile", home_ / "absent"}), "no such file"));
  EXPECT_TRUE(refused(run({"info", model_, "--profile", file("cut.json", "{")}), "tune again"));
  EXPECT_GT(run_json({"generate", model_, "-p", "a", "--max-tokens", "2", "--pace", "500"})["bytes_read"],
            100'000);
}

TEST_F(EnergyCommands, CtrlCWakesAPacedReply) {
  Process process({"generate", model_, "-p", "a", "--temperature", "0", "--pace", "0.01"}, STDIN_FILENO);
  process.await_output();
  process.interrupt();
  const Outcome outcome = process.finish();
  EXPECT_EQ(outcome.status, 130);
  EXPECT_EQ(outcome.out, run({"generate", model_, "-p", "a", "--temperature", "0", "--max-tokens", "1"}).out);
}

}  // namespace
}  // namespace kinglet::testing
