#include "compiler/Pipeline/ModelText.h"

#include "dialects/Transformer/Transformer.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Real models nest fewer than ten brackets.
constexpr size_t kMaxNesting = 256;
/// The parser recurses on each operator of an affine expression.
constexpr size_t kMaxAffineTokens = 1024;
/// Its time is quadratic in the length of a number or a shape, and in the width of an integer.
constexpr size_t kMaxWordBytes = 1024;
constexpr unsigned kMaxIntegerBits = 128;
/// Of the text that aliases stand for: within another alias, and in the whole file.
constexpr uint64_t kMaxBytesInAlias = 1 << 20, kMaxExpandedBytes = 256 << 20;
/// For `%x#n`, the parser makes room for n results before it knows whether there are any.
constexpr uint64_t kBytesOfResult = 16;

constexpr StringLiteral kDigits = "0123456789";

/// The token, comment or space with which `text` begins, as MLIR's lexer would cut it.
StringRef firstToken(StringRef text) {
  const auto run = [&](size_t from, function_ref<bool(char)> belongs) {
    return text.take_front(text.find_if_not(belongs, from));
  };
  const auto inWord = [](char each) {
    return llvm::isAlnum(each) || StringRef("_$.").contains(each);
  };
  const char first = text.front();
  if (text.starts_with("//"))
    return text.take_front(text.find_first_of("\n\r"));
  if (first == '"' || text.starts_with("@\"")) {
    size_t end = text.find('"') + 1;
    while (end < text.size() && text[end] != '"')
      end += text[end] == '\\' ? 2 : 1;
    return text.take_front(end + 1);
  }
  for (const StringRef sign : {"->", "{-#"})
    if (text.starts_with(sign))
      return text.take_front(sign.size());
  if (llvm::isDigit(first))
    return run(1, [](char each) { return llvm::isDigit(each) || each == '.'; });
  if (llvm::isAlpha(first) || first == '_' || first == '@')
    return run(1, inWord);
  if (!StringRef("%^#!").contains(first))
    return text.take_front();
  if (text.size() > 1 && llvm::isDigit(text[1]))
    return run(1, llvm::isDigit);
  return run(1, [&](char each) { return inWord(each) || each == '-'; });
}

bool isForModels(RegisteredOperationName op) {
  return op.hasTrait<ForModels>() ||
         llvm::is_contained({"arith", "builtin", "func", "math"}, op.getDialectNamespace()) ||
         llvm::is_contained({TypeID::get<ModelOp>(), TypeID::get<CheckpointOp>(),
                             TypeID::get<WeightOp>(), TypeID::get<PositionsOp>(),
                             TypeID::get<LayerOp>()},
                            op.getTypeID());
}

/// Without the sizes that a shape puts before a type, as in "x4x8xf32".
StringRef withoutShape(StringRef word) { return word.ltrim("0123456789x"); }

class Scanner {
public:
  Scanner(MLIRContext &context, StringRef text, const std::string &name)
      : context_(context), text_(text), name_(name) {}

  Status run() {
    for (StringRef rest = text_; !rest.empty(); rest = rest.drop_front(token_.size())) {
      token_ = firstToken(rest);
      if (token_.starts_with("//")) {
        // The parser looks for the end of such an attribute without regard to comments.
        if (inner().inDialectAttribute)
          return refuse("an attribute of a dialect cannot hold a comment");
      } else if (!llvm::isSpace(token_.front()) && token_.front() != '\0') {
        LLMC_TRY(visit(rest.drop_front(token_.size())));
        beforePrevious_ = std::exchange(previous_, token_);
      }
    }
    return {};
  }

private:
  /// An open bracket, and what it lies in.
  struct Bracket {
    char closer = 0;
    bool inAffine = false, inLocation = false, inDialectAttribute = false, inDense = false;
  };
  /// What an alias stands for, with the aliases in it written out.
  struct Expansion {
    uint64_t bytes = 0;
    size_t nesting = 0;
    bool hasIndex = false; ///< The type of that name.
  };

  Bracket inner() const { return open_.empty() ? Bracket() : open_.back(); }

  Status refuse(const std::string &problem) const { return refuse(token_, problem); }
  Status refuse(StringRef token, const std::string &problem) const {
    const StringRef before = text_.take_front(token.begin() - text_.begin());
    const size_t line = before.count('\n') + 1,
                 column = before.size() - (before.rfind('\n') + 1) + 1;
    emitError(FileLineColLoc::get(&context_, name_, line, column)) << problem;
    return fail("{}:{}:{}: {}", name_, line, column, problem);
  }
  Status refuseAsForeign(StringRef what) const {
    return refuse(fmt::format("'{}' cannot be part of a model", what.str()));
  }

  Status visit(StringRef rest) {
    const char first = token_.front();
    affineTokens_ = inner().inAffine ? affineTokens_ + 1 : 0;
    if (affineTokens_ > kMaxAffineTokens)
      return refuse(fmt::format("an affine map or set is longer than the limit of {} tokens",
                                kMaxAffineTokens));
    if (token_.size() > kMaxWordBytes && !token_.contains('"'))
      return refuse(
          fmt::format("a name or number is longer than the limit of {} characters", kMaxWordBytes));
    if (token_ == "{-#")
      return refuse("a model cannot hold resources; keep its tensors in a checkpoint");
    if (first == '#' || first == '!')
      return visitReference(rest);
    if (llvm::isAlpha(first))
      return visitWord(rest);
    if (StringRef("([{<").contains(first))
      return openBracket();
    if (StringRef(")]}>").contains(first))
      closeBracket();
    if (first == '=' && open_.empty() &&
        (previous_.starts_with("#") || previous_.starts_with("!"))) {
      endAlias(previous_);
      alias_ = previous_;
    }
    return {};
  }

  Status visitWord(StringRef rest) {
    // These are names of the model's own choosing: a dimension's, and an attribute's.
    if (inner().inAffine || (inner().closer == '}' && rest.ltrim().starts_with("=")))
      return {};
    const StringRef word = withoutShape(token_);
    defined_.hasIndex |= word == "index";
    // The parser's rarer attributes have unchecked cases.
    if ((rest.ltrim().starts_with("<") &&
         llvm::is_contained({"complex", "dense_resource", "sparse"}, word)) ||
        (word == "index" && beforePrevious_ == "array"))
      return refuseAsForeign(word);
    StringRef width = word;
    if ((width.consume_front("i") || width.consume_front("si") || width.consume_front("ui")) &&
        !width.empty() && width.ltrim(kDigits).empty())
      if (unsigned bits = 0; width.getAsInteger(10, bits) || bits == 0 || bits > kMaxIntegerBits)
        return refuseAsForeign(word);
    return token_.contains('.') || token_ == "module" ? visitOp(token_) : Status();
  }

  Status visitOp(StringRef op) {
    if (open_.empty())
      endAlias(op);
    // An escape could spell any name.
    if (op.contains('\\'))
      return refuse(op, "an op's name cannot have escapes");
    if (const auto known = RegisteredOperationName::lookup(op, &context_);
        known && !isForModels(*known))
      return refuse(op, fmt::format("'{}' op cannot be part of a model, which is made of "
                                    "`transformer` ops and elementwise `arith` and `math` ops",
                                    op.str()));
    return {};
  }

  /// A result's number, an attribute or type of a dialect, or an alias.
  Status visitReference(StringRef rest) {
    if (previous_.starts_with("%") && token_.drop_front().ltrim(kDigits).empty()) {
      uint32_t number = 0;
      const bool overflows = token_.drop_front().getAsInteger(10, number);
      expanded_ += number * kBytesOfResult;
      if (overflows || expanded_ > kMaxExpandedBytes)
        return refuse(fmt::format("the result number {} is too large", token_.str()));
      return {};
    }
    if (token_.contains('.') || rest.starts_with("<"))
      return llvm::is_contained({"#arith", "#transformer"}, token_.split('.').first)
                 ? Status()
                 : refuseAsForeign(token_);
    const Expansion used = aliases_.lookup(token_);
    if (used.hasIndex && beforePrevious_ == "array")
      return refuseAsForeign("index");
    defined_.hasIndex |= used.hasIndex;
    expanded_ += used.bytes;
    defined_.bytes += alias_.empty() ? 0 : used.bytes;
    if (defined_.bytes > kMaxBytesInAlias)
      return refuse("the aliases within an alias stand for more than the limit of 1 MiB of text");
    if (expanded_ > kMaxExpandedBytes)
      return refuse("aliases stand for more than the limit of 256 MiB of text");
    return reach(open_.size() + used.nesting);
  }

  Status openBracket() {
    Bracket bracket = inner();
    // The parser takes the two parts for two elements.
    if (token_ == "(" && bracket.inDense)
      return refuse("a complex number cannot be part of a model");
    // An op in its generic form.
    if (token_ == "(" && previous_.starts_with("\"") && !bracket.inLocation)
      LLMC_TRY(visitOp(previous_.drop_front().drop_back()));
    bracket.closer = ")]}>"[StringRef("([{<").find(token_)];
    bracket.inAffine |= previous_ == "affine_map" || previous_ == "affine_set";
    bracket.inLocation |= previous_ == "loc" && token_ == "(";
    bracket.inDialectAttribute |= previous_.starts_with("#") && token_ == "<";
    bracket.inDense |= previous_ == "dense" && token_ == "<";
    open_.push_back(bracket);
    return reach(open_.size());
  }

  /// The "<" and ">" of a comparison have no partner.
  void closeBracket() {
    while (token_ != ">" && inner().closer == '>')
      open_.pop_back();
    if (inner().closer == token_.front())
      open_.pop_back();
  }

  Status reach(size_t nesting) {
    defined_.nesting = std::max(defined_.nesting, nesting);
    if (nesting > kMaxNesting)
      return refuse(
          fmt::format("the file nests brackets deeper than the limit of {}", kMaxNesting));
    return {};
  }

  /// A definition reaches to the `next` one, or to the next op.
  void endAlias(StringRef next) {
    if (!alias_.empty()) {
      defined_.bytes += next.begin() - alias_.end();
      aliases_[alias_] = defined_;
    }
    alias_ = {};
    defined_ = {};
  }

  MLIRContext &context_;
  StringRef text_;
  const std::string &name_;
  StringRef token_, previous_, beforePrevious_;
  SmallVector<Bracket> open_;
  size_t affineTokens_ = 0;
  llvm::StringMap<Expansion> aliases_;
  StringRef alias_; ///< The one that is being defined, or empty.
  Expansion defined_;
  uint64_t expanded_ = 0;
};

} // namespace

Status checkModelText(MLIRContext &context, StringRef text, const std::string &name) {
  if (text.starts_with("ML\xefR"))
    return fail("{} is MLIR bytecode, but a model is read as text", name);
  return Scanner(context, text, name).run();
}

} // namespace llmc
