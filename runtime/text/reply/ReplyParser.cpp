#include "runtime/text/reply/ReplyParser.h"

namespace llmc {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kStartOfJsonCall = R"({"name")";

/// Where `text` has `mark`, or else ends in a start of it, or else ends.
size_t findStartOf(std::string_view mark, std::string_view text) {
  size_t at = text.find(mark);
  if (at == text.npos)
    for (at = text.size() - std::min(text.size(), mark.size()); !mark.starts_with(text.substr(at));)
      ++at;
  return at;
}

bool hasJsonStrings(CallNotation notation) {
  using enum CallNotation;
  return notation != Xml && notation != KeyValue && notation != Braces;
}

bool hasHeaders(const ReplySyntax &syntax) {
  return syntax.format && syntax.format->notation == CallNotation::Harmony;
}

bool mayCallUnmarked(const ReplySyntax &syntax) {
  return syntax.format->opensAreOptional && syntax.mostCalls > 0;
}

} // namespace

void Reply::append(const Reply &more) {
  reasoning += more.reasoning;
  content += more.content;
  calls.insert(calls.end(), more.calls.begin(), more.calls.end());
}

ReplyParser::ReplyParser(ReplySyntax syntax) : syntax_(std::move(syntax)) {
  followsMark_ = syntax_.startsInThought;
  if (syntax_.startsInThought)
    part_ = Part::Thought;
  else if (hasHeaders(syntax_))
    part_ = Part::Header;
  else if (!syntax_.format || syntax_.isVerbatim)
    part_ = Part::Content;
}

void ReplyParser::dropBlanks() {
  if (followsMark_)
    pending_.erase(0, pending_.find_first_not_of(kBlanks));
  followsMark_ &= pending_.empty();
}

/// A thought, and a call without a mark, can only come first.
bool ReplyParser::readStart() {
  const ReplyFormat &format = *syntax_.format;
  const size_t blanks = std::min(pending_.find_first_not_of(kBlanks), pending_.size());
  const std::string_view text = std::string_view(pending_).substr(blanks);
  const bool mayCall = mayCallUnmarked(syntax_);
  if (text.starts_with(format.thoughtOpen)) {
    pending_.erase(0, blanks + format.thoughtOpen.size());
    followsMark_ = true;
    part_ = Part::Thought;
  } else if (mayCall && text.starts_with(kStartOfJsonCall)) {
    scan_ = {};
    part_ = Part::Call;
  } else if (ended_ || !(format.thoughtOpen.starts_with(text) ||
                         (mayCall && kStartOfJsonCall.starts_with(text)))) {
    part_ = Part::Content;
  }
  return part_ != Part::Start;
}

/// A header that is cut off says nothing. Text that starts as none does is content.
bool ReplyParser::readHeader() {
  const std::string_view text = std::string_view(pending_).substr(
      std::min(pending_.find_first_not_of(kBlanks), pending_.size()));
  const auto mayStart = [&](std::string_view start) {
    return text.starts_with(start) || start.starts_with(text);
  };
  if (!mayStart("<|") && !mayStart("to=")) {
    part_ = Part::Content;
    return true;
  }
  const size_t end = pending_.find(kHeaderEnd);
  if (end == pending_.npos)
    return false;
  const std::string_view header = std::string_view(pending_).substr(0, end);
  if (header.find(kRecipient) != header.npos && syntax_.mostCalls > 0) {
    // The call's reader needs the name.
    scan_ = {.done = end + kHeaderEnd.size()};
    part_ = Part::Call;
    return true;
  }
  const bool isThought = header.find(syntax_.format->thoughtOpen) != header.npos;
  part_ = isThought ? Part::Thought : Part::Content;
  pending_.erase(0, end + kHeaderEnd.size());
  return true;
}

/// Blanks on either side of a mark are only layout.
bool ReplyParser::readText(std::string_view mark, std::string &into, Part next) {
  if (!syntax_.isVerbatim || part_ == Part::Thought)
    dropBlanks();
  const size_t at = mark.empty() ? pending_.size() : findStartOf(mark, pending_);
  const bool isFound = !mark.empty() && at + mark.size() <= pending_.size();
  const size_t end = mark.empty() || (ended_ && !isFound)
                         ? pending_.size()
                         : std::string_view(pending_).substr(0, at).find_last_not_of(kBlanks) + 1;
  into.append(pending_, 0, end);
  if (isFound) {
    scan_ = {pending_.substr(end, at + mark.size() - end)};
    followsMark_ = next != Part::Call;
    part_ = next;
  }
  pending_.erase(0, isFound ? at + mark.size() : end);
  return isFound;
}

/// A string in the arguments may hold any mark or bracket.
std::optional<size_t> ReplyParser::findEndOfCall() {
  const ReplyFormat &format = *syntax_.format;
  for (; scan_.done < pending_.size(); ++scan_.done) {
    const std::string_view rest = std::string_view(pending_).substr(scan_.done);
    const char each = rest.front();
    if (scan_.quote) {
      scan_.quote = each == scan_.quote && !scan_.isEscaped ? 0 : scan_.quote;
      scan_.isEscaped = each == '\\' && !scan_.isEscaped;
    } else if (!format.callClose.empty() && rest.starts_with(format.callClose)) {
      return scan_.done;
    } else if (!ended_ && format.callClose.starts_with(rest)) {
      break;
    } else if (!hasJsonStrings(format.notation)) {
      continue;
    } else if (each == '"' || (each == '\'' && format.notation == CallNotation::Python)) {
      scan_.quote = each;
    } else if (format.callClose.empty()) {
      // The marks of NameJson are in square brackets.
      const bool countsLists = format.notation != CallNotation::NameJson;
      scan_.depth += each == '{' || (each == '[' && countsLists);
      if ((each == '}' || (each == ']' && countsLists)) && --scan_.depth <= 0)
        return scan_.done + 1;
    }
  }
  return ended_ ? std::optional(pending_.size()) : std::nullopt;
}

bool ReplyParser::readCall() {
  const std::optional<size_t> end = findEndOfCall();
  if (!end)
    return false;
  const size_t after = std::min(*end + syntax_.format->callClose.size(), pending_.size());
  auto calls = readToolCalls(std::string_view(pending_).substr(0, *end), syntax_);
  // Without a mark, it may be an answer that has a "name".
  if (calls && syntax_.format->opensAreOptional && scan_.opening.empty() &&
      !syntax_.tools->contains(calls->front().name))
    calls.reset();
  if (!calls)
    reply_.content += scan_.opening + pending_.substr(0, after);
  for (const ToolCall &call : calls.value_or(std::vector<ToolCall>()))
    if (++calls_ <= syntax_.mostCalls)
      reply_.calls.push_back(call);
  pending_.erase(0, after);
  followsMark_ = calls.has_value();
  part_ = calls && hasHeaders(syntax_) ? Part::Header : Part::Content;
  return true;
}

Reply ReplyParser::read() {
  for (bool goesOn = true; goesOn;) {
    switch (part_) {
    case Part::Start:
      goesOn = readStart();
      break;
    case Part::Header:
      goesOn = readHeader();
      break;
    case Part::Thought:
      goesOn = readText(syntax_.format->thoughtClose, reply_.reasoning,
                        hasHeaders(syntax_)        ? Part::Header
                        : mayCallUnmarked(syntax_) ? Part::Start
                                                   : Part::Content);
      break;
    case Part::Content:
      if (hasHeaders(syntax_) && !syntax_.isVerbatim) {
        goesOn = readText(syntax_.format->thoughtClose, reply_.content, Part::Header);
        break;
      }
      goesOn = readText(syntax_.mostCalls > 0 ? syntax_.format->callOpen : "", reply_.content,
                        Part::Call);
      break;
    case Part::Call:
      goesOn = readCall();
      break;
    }
  }
  return std::exchange(reply_, {});
}

Reply ReplyParser::push(std::string_view text) {
  pending_ += text;
  return read();
}

Reply ReplyParser::finish() {
  ended_ = true;
  return read();
}

Reply parseReply(ReplySyntax syntax, std::string_view text) {
  ReplyParser parser(std::move(syntax));
  Reply reply = parser.push(text);
  reply.append(parser.finish());
  return reply;
}

OrderedJson messageOf(const Reply &reply) {
  OrderedJson message = {{"role", "assistant"}, {"content", reply.content}};
  if (!reply.reasoning.empty())
    message["reasoning"] = reply.reasoning;
  for (const auto &[name, arguments] : reply.calls)
    message["tool_calls"].push_back(
        {{"type", "function"},
         {"function", {{"name", name}, {"arguments", *parseOrderedJson(arguments)}}}});
  return message;
}

} // namespace llmc
