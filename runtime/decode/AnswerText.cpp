#include "runtime/decode/AnswerText.h"

#include <algorithm>

namespace llmc {

void AnswerText::push(int32_t token, bool showsSpecial) {
  append(stream_->push(token), true);
  append(tokenizer_.specialText(token), showsSpecial);
}

void AnswerText::append(std::string_view piece, bool shown) {
  if (stopped_ || piece.empty())
    return;
  if (shown)
    text_ += piece;
  const size_t searched = tail_.size();
  tail_ += piece;
  isShown_.resize(tail_.size(), shown);
  size_t earliest = std::string::npos, longest = 0;
  for (const std::string &stop : stops_) {
    earliest = std::min(earliest, tail_.find(stop, searched - std::min(searched, stop.size() - 1)));
    longest = std::max(longest, stop.size());
  }
  stopped_ = earliest != std::string::npos;
  if (stopped_) {
    text_.resize(text_.size() - shownAmongLast(tail_.size() - earliest));
  } else if (tail_.size() > 2 * longest) {
    tail_.erase(0, tail_.size() - longest);
    isShown_.erase(isShown_.begin(), isShown_.end() - static_cast<int64_t>(longest));
  }
}

size_t AnswerText::shownAmongLast(size_t count) const {
  return std::count(isShown_.end() - static_cast<int64_t>(count), isShown_.end(), true);
}

void AnswerText::finish() {
  append(stream_->finish(), true);
  finished_ = true;
}

std::string_view AnswerText::settled() const {
  if (stopped_ || finished_)
    return text_;
  size_t held = 0;
  for (const std::string_view stop : stops_)
    for (size_t length = std::min(stop.size() - 1, tail_.size()); length > held; --length)
      if (tail_.ends_with(stop.substr(0, length)))
        held = length;
  return std::string_view(text_).substr(0, text_.size() - shownAmongLast(held));
}

} // namespace llmc
