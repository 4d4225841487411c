#include "kernels/tuning/Answers.h"

namespace llmc {
namespace {

class Answerer final : public Chooser {
public:
  Answerer(const Answers &answers, AnsweredPlan &result) : answers_(answers), result_(result) {}

  int64_t choose(const Choice &choice) override {
    const auto answer = answers_.find(keyOf(choice));
    const bool known = answer != answers_.end() && choice.allows(answer->second);
    const bool open =
        std::ranges::any_of(choice.values, [&](int64_t value) { return value != choice.usual; });
    if (open && std::ranges::find(result_.asked, keyOf(choice), keyOf) == result_.asked.end()) {
      result_.asked.push_back(choice);
      result_.answered += known ? 1 : 0;
    }
    return known ? answer->second : choice.usual;
  }

private:
  const Answers &answers_;
  AnsweredPlan &result_;
};

} // namespace

AnsweredPlan planWith(const KernelLibrary &library, OpenProblem problem, const Answers &answers) {
  AnsweredPlan result;
  Answerer answerer(answers, result);
  std::visit(
      [&](auto &each) {
        each.tuning.chooser = &answerer;
        result.plan = library.plan(each);
      },
      problem);
  return result;
}

} // namespace llmc
