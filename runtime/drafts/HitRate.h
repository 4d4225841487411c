// How often guesses of some kind have been right lately.
#pragma once

namespace llmc {

class HitRate {
public:
  /// `usual` counts as a few guesses, so it is the answer while there are no recent ones.
  double over(double usual) const {
    constexpr double kUsualWeight = 3;
    return (hits_ + kUsualWeight * usual) / (guesses_ + kUsualWeight);
  }

  void add(bool isHit) {
    fade(0.96);
    hits_ += isHit;
    ++guesses_;
  }
  void fade(double share) {
    hits_ *= share;
    guesses_ *= share;
  }

private:
  double hits_ = 0, guesses_ = 0;
};

} // namespace llmc
