#include "runtime/text/jinja/Resolve.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Builtins.h"

#include <set>

namespace llmc::jinja {
namespace {

using Kind = Node::Kind;

bool reads(const Node &node, std::string_view name) {
  for (const Node &child : node.children)
    if (reads(child, name))
      return true;
  return node.kind == Kind::Variable && node.name == name;
}

/// One scope. A variable whose first mention is a `set` outside any `if` belongs to the scope from
/// its start, so a loop or a macro that runs before that `set` does not see an input of that name.
class Resolver {
public:
  explicit Resolver(const Resolver *outer) : outer_(outer) {}

  /// `node` is a Scope, or the For, With or Macro whose names that Scope starts with.
  void resolve(Node &node);

private:
  bool knows(const std::string &name) const {
    return names_.contains(name) || (outer_ && outer_->knows(name));
  }
  void visit(Node &node, bool guarded);
  void assign(Node &target, bool guarded);

  const Resolver *outer_;
  std::set<std::string> names_;
  std::vector<std::string> hidden_;
  std::vector<Node *> inner_;
};

void Resolver::resolve(Node &node) {
  std::vector<Node> &children = node.children;
  Node *scope = &node;
  if (node.kind == Kind::For || node.kind == Kind::With) {
    assign(children[0], /*guarded=*/true);
    scope = &children[node.kind == Kind::For ? 3 : 2];
    if (node.kind == Kind::For)
      visit(children[2], false);
  } else if (node.kind == Kind::Macro) {
    scope = &children.back();
    for (Node &parameter : std::span(children).first(children.size() - 1)) {
      names_.insert(parameter.name);
      visit(parameter, false);
    }
    List special;
    for (const std::string name : {"caller", "kwargs", "varargs"})
      if (!names_.contains(name) && reads(*scope, name))
        special.emplace_back(name);
    node.value = std::move(special);
  }
  for (Node &statement : scope->children)
    visit(statement, false);
  scope->hidden = std::move(hidden_);
  for (Node *inner : inner_)
    Resolver(this).resolve(*inner);
}

void Resolver::assign(Node &target, bool guarded) {
  if (target.kind == Kind::Variable && !guarded && !knows(target.name))
    hidden_.push_back(target.name);
  if (target.kind != Kind::Tuple)
    return visit(target, guarded);
  for (Node &part : target.children)
    assign(part, guarded);
}

void Resolver::visit(Node &node, bool guarded) {
  switch (node.kind) {
  case Kind::Variable:
    names_.insert(node.name);
    return;
  case Kind::Set:
    visit(node.children[1], guarded);
    return assign(node.children[0], guarded);
  case Kind::For:
    inner_.push_back(&node.children[4]);
    [[fallthrough]];
  case Kind::With:
    visit(node.children[1], guarded);
    [[fallthrough]];
  case Kind::Macro:
  case Kind::Scope:
    return inner_.push_back(&node);
  case Kind::Filter:
  case Kind::Test:
    if (!guarded && !(node.kind == Kind::Filter ? isFilterName : isTestName)(node.name))
      throw Error("line {}: Jinja has no {} {}", node.line,
                  node.kind == Kind::Filter ? "filter" : "test", excerpt(node.name));
    break;
  default:
    guarded |= node.kind == Kind::If || node.kind == Kind::Conditional;
  }
  for (Node &child : node.children)
    visit(child, guarded);
}

} // namespace

void resolveNames(Node &root) { Resolver(nullptr).resolve(root); }

} // namespace llmc::jinja
