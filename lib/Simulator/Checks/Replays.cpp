#include "Checks/Replays.h"

#include "Machine/Machine.h"

namespace tilewright::sim {

namespace {

/// Against zero, these make NaN or -1, a huge number, and a huge negative one, in every type.
constexpr std::array kFillers = {std::byte{0xFF}, std::byte{0x7B}, std::byte{0xFB}};

/// The least count from 1 to `most` for which `holds` is true, as it is for `most`. It is usually
/// small, so the search starts there.
uint64_t findLeast(uint64_t most, const std::function<bool(uint64_t)> &holds) {
  uint64_t low = 0;
  uint64_t high = 1;
  for (; high < most && !holds(high); high *= 2)
    low = high;
  for (high = std::min(high, most); high - low > 1;) {
    uint64_t middle = low + (high - low) / 2;
    (holds(middle) ? high : low) = middle;
  }
  return high;
}

/// One run of a launch, and how it ended.
struct Run {
  Run(const Checks &checks, const Trial &trial) : suspects(checks, trial) {}

  void execute(const Code &code, const Function &entry, const Launch &launch) {
    try {
      report = runMachine(code, entry, launch, &suspects);
    } catch (const Fault &thrown) {
      fault = thrown;
    } catch (const OutOfTurns &) {
      isEndless = true;
    }
  }

  Suspects suspects;
  Report report;
  std::optional<Fault> fault;
  bool isEndless = false;
};

/// Undoes its writes when it is destroyed.
struct Replay : Run {
  using Run::Run;
  ~Replay() { suspects.journal.undo(); }
};

std::string nameOf(Element element) {
  Fault unused;
  return nameElement(*element.region, element.address, unused);
}

/// While this lives, memory is as it was before the real run.
class Investigation {
public:
  Investigation(const Code &code, const Function &entry, const Launch &launch, Run &real)
      : code(code), entry(entry), launch(launch), real(real) {
    real.suspects.journal.keepResults();
    real.suspects.journal.undo();
  }
  Investigation(const Investigation &) = delete;
  Investigation &operator=(const Investigation &) = delete;
  ~Investigation() { real.suspects.journal.redo(); }

  std::optional<Fault> blameUnwritten() const {
    for (std::byte filler : kFillers) {
      auto matters = [&](uint64_t count) {
        return !describeEffect(*replay({.filled = count, .filler = filler})).empty();
      };
      if (!matters(real.suspects.unwritten))
        continue;
      std::unique_ptr<Replay> first =
          replay({.filled = findLeast(real.suspects.unwritten, matters), .filler = filler});
      auto [site, element] = first->suspects.lastFilled;
      Fault fault = makeFault(FaultKind::Unwritten, "load from ", site);
      fault.message += nameElement(*element.region, element.address, fault) +
                       ", which nothing wrote, " + describeEffect(*first);
      return fault;
    }
    return std::nullopt;
  }

  Fault blameNan(const Sighting &stored) const {
    auto storesNan = [&](uint64_t count) {
      return replay({.nans = count})->suspects.storedNan.has_value();
    };
    if (std::unique_ptr<Replay> without = replay({.nans = 0}); without->suspects.storedNan)
      return blameStore(*without->suspects.storedNan);
    if (real.suspects.nans == 0)
      return blameStore(stored);

    std::unique_ptr<Replay> first = replay({.nans = findLeast(real.suspects.nans, storesNan)});
    auto [site, element] = first->suspects.lastNan;
    const Sighting &end = first->suspects.storedNan ? *first->suspects.storedNan : stored;
    Fault fault = makeFault(FaultKind::Nan, "a NaN is made from operands that hold none", site);
    if (element.region != nullptr)
      fault.message =
          "a NaN is loaded from " + nameElement(*element.region, element.address, fault);
    fault.message += ", and reaches " + nameOf(end.element);
    fault.other = end.site;
    return fault;
  }

private:
  std::unique_ptr<Replay> replay(Trial trial) const {
    // A changed value may be a loop's bound.
    constexpr uint64_t kSpareTurns = 64;
    trial.isReplay = true;
    trial.turns = 2 * real.suspects.turns + kSpareTurns;
    auto run = std::make_unique<Replay>(launch.checks, trial);
    run->execute(code, entry, launch);
    return run;
  }

  /// How a replay differs from the real run, or nothing.
  std::string describeEffect(const Replay &run) const {
    if (run.isEndless)
      return "decides how long a loop runs";
    if (run.suspects.storedNan && !real.suspects.storedNan)
      return "reaches " + nameOf(run.suspects.storedNan->element);
    auto endOf = [](const Run &each) { return each.fault ? each.fault->text : ""; };
    if (endOf(run) != endOf(real))
      return "can cause a fault (" + (run.fault ? run.fault : real.fault)->message + ")";
    std::optional<Element> changed = run.suspects.journal.findDifference(real.suspects.journal);
    return changed ? "reaches " + nameOf(*changed) : "";
  }

  static Fault blameStore(const Sighting &stored) {
    Fault fault = makeFault(FaultKind::Nan, "store of a NaN to ", stored.site);
    fault.message += nameElement(*stored.element.region, stored.element.address, fault) +
                     ", which comes from a constant, a cast or this atomic's own sum";
    return fault;
  }

  const Code &code;
  const Function &entry;
  const Launch &launch;
  Run &real;
};

} // namespace

Report runAndInvestigate(const Code &code, const Function &entry, const Launch &launch) {
  Run real(launch.checks, {});
  real.execute(code, entry, launch);
  auto raise = [&](Fault fault, Severity severity) {
    if (severity == Severity::Error)
      throw describe(std::move(fault));
    real.report.warnings.push_back(describe(std::move(fault)));
  };

  if (real.suspects.unwritten != 0 || real.suspects.storedNan) {
    Investigation investigation(code, entry, launch, real);
    if (real.suspects.unwritten != 0)
      if (std::optional<Fault> fault = investigation.blameUnwritten())
        raise(std::move(*fault), launch.checks.unwritten);
    if (real.suspects.storedNan)
      raise(investigation.blameNan(*real.suspects.storedNan), launch.checks.nan);
  }
  if (real.fault)
    throw std::move(*real.fault);
  return std::move(real.report);
}

} // namespace tilewright::sim
