// Turns a handler's syntax into its tree, by looking up names, expanding functions in place and folding
// constants. The comments within the class say which file defines each group of members.
#pragma once

#include "script/compile/nodes.h"
#include "script/sites/aliases.h"

namespace sonde::script {

constexpr const char* kNoEmbeddedC =
    "embedded C needs guru mode and a kernel module, and sonde runs neither; read kernel data with @cast()";

constexpr const char* kNull = "NULL";

// What the handlers of one script share while they are made.
struct Compilation {
  Environment& env;
  Program& program;
  std::map<const GlobalDefinition*, uint32_t> slots;
  std::vector<std::string> warnings;
  size_t steps = 0;

  Result<uint32_t> slot_of(Defined<GlobalDefinition> global);
};

class Elaborator {
 public:
  Elaborator(Compilation& shared, Handler& handler) : shared_(shared), handler_(handler) {}

  // Fills in the handler. If it needs values from its function's entry, returns a second handler to run
  // there.
  Result<std::optional<Handler>> elaborate(std::span<const Fragment> fragments);

 private:
  using Kind = Node::Kind;
  using Form = Syntax::Form;

  // The names in scope in the handler itself, or in one call of a function.
  struct Frame {
    const File* file = nullptr;
    const FunctionDefinition* function = nullptr;
    std::map<std::string, uint32_t> locals;
    std::map<std::string, Node> constants;
    std::optional<Location> caller;  // Within sonde's library, the place from which the script called it.
    uint32_t next_label = kNone, return_label = kNone, result = kNone;
    std::vector<std::pair<uint32_t, uint32_t>> loops;  // The labels of break and continue.
    bool has_next = false;
  };

  // A value of a C type, which is either in memory at `base` or the bits of `base` itself.
  struct Typed {
    Node base;
    Type type;
    bool in_memory = false;
    uint64_t bit_offset = 0;
    uint32_t bit_size = 0;
    size_t dimensions_taken = 0;
    std::vector<Portion> pieces;
  };

  struct Element {
    uint32_t slot;
    std::vector<Node> keys;

    Node node(Kind kind, Location at) const { return with_slot(Node{kind, at, keys}, slot); }
  };

  // statements.cc
  Frame& frame() { return frames_.back(); }
  Location place(const Syntax& syntax) const;
  uint32_t new_local(Location at, std::string name = {});
  uint32_t local_named(const Syntax& name);
  Node local_node(Location at, uint32_t slot) const;
  Node set_local(Location at, uint32_t slot, Node value);
  // Appends code to `before` that stores the value in a temporary, and returns a node that may be used twice.
  Node to_temporary(Node value, std::vector<Node>& before);
  Result<Node> statement(const Syntax& syntax);
  Result<Node> statement_by_form(const Syntax& syntax);
  // Fails once the script is too large or too deep.
  Result<void> count_part(const Syntax& syntax);
  Result<Node> choice(const Syntax& syntax, bool is_statement);
  Result<Node> loop_body(const Syntax& body, uint32_t break_label);
  Result<Node> loop(const Syntax& syntax);
  Result<Node> foreach (const Syntax& syntax);
  Result<Node> foreach_bucket(const Syntax& syntax);
  uint32_t loop_variable(const Syntax& name);
  Result<Node> jump(const Syntax& syntax);
  Result<Node> removal(const Syntax& syntax);
  void warn_of_unset(const Frame& ended);

  // expressions.cc
  Result<Node> expression(const Syntax& syntax);
  Result<std::vector<Node>> expressions(std::span<const Syntax> all);
  Result<std::optional<uint32_t>> global_named(const Syntax& name);
  // Returns nothing for a local. `may_be_whole` lets an array go without keys.
  Result<std::optional<Element>> element(const Syntax& syntax, bool may_slice = false,
                                         bool may_be_whole = false);
  Result<Element> array_element(const Syntax& array, std::span<const Syntax> keys, bool may_slice);
  Result<void> set_arity(uint32_t slot, size_t arity, Location at);
  Result<Node> variable(const Syntax& syntax);
  Result<Node> unary(const Syntax& syntax);
  Result<Node> binary(const Syntax& syntax);
  Result<Node> logical(const Syntax& syntax);
  Result<Node> operate(std::string_view sign, Location at, Node a, Node b);
  // Applies an assignment operator. The node's value is the old one if `is_postfix`.
  Result<Node> change(const Syntax& target, std::string_view sign, Location at, Node value, bool is_used,
                      bool is_postfix = false);
  Result<Node> assignment(const Syntax& syntax, bool is_used);

  // calls.cc
  Result<Node> call(const Syntax& syntax);
  Result<Node> call_library(const std::string& name, Location at, std::vector<Node> arguments = {});
  using Overloads = std::vector<Defined<FunctionDefinition>>;
  Result<Node> call_function(const Overloads& overloads, Location at, std::vector<Node> arguments);
  Result<Node> expand(const Overloads& overloads, Location at, std::vector<Node> arguments);
  Result<Node> expand_body(Defined<FunctionDefinition> function, const std::vector<Node>& arguments,
                           Frame callee, bool& goes_on);

  // builtins.cc
  Result<std::optional<Node>> builtin(const std::string& name, Location at, std::vector<Node>& arguments);
  Result<Node> private_builtin(const std::string& name, Location at, std::vector<Node> arguments);
  Result<Node> native(const std::string& name, Location at, std::vector<Node> arguments);
  Result<Node> printing(const Syntax& syntax);
  Result<Node> formatted(Location at, Format format, std::vector<Node> arguments, Kind kind = Kind::format);
  Result<Node> special(const Syntax& syntax);
  Result<Element> statistic(const Syntax& operand);
  Result<Element> histogram_of(const Syntax& syntax);

  // typed_values.cc
  const Signature& signature();
  static bool is_typed(const Syntax& syntax);
  Result<Typed> locate(const Syntax& syntax);
  Result<Typed> locate_variable(const Variable& variable, Location at);
  Result<Typed> locate_global(const Syntax& syntax);
  Result<Typed> pointed_at(const Syntax& syntax);
  Result<Typed> narrow(Typed whole, const Member& part, Location at);
  Result<Node> load(Typed value, Location at);
  Result<Node> address_of(const Syntax& syntax);
  Result<Node> cast(const Syntax& syntax);

  // described_values.cc
  Result<Node> typed_value(const Syntax& syntax);
  Result<Node> describe_all(const Syntax& list, std::string_view depth);
  Result<Node> describe(const Typed& value, std::string_view depth, Location at);
  Result<void> describe_part(const Typed& value, int levels, Location at, Format& format,
                             std::vector<Node>& arguments);

  // entry_values.cc
  bool is_of_entry(const Syntax& syntax) const;
  Result<Node> at_entry(const Syntax& syntax);
  bool is_defined(const Syntax& syntax);
  bool sees_every_entry() const;
  Result<Handler> finish_entry(std::vector<Node>& before);

  Compilation& shared_;
  Handler& handler_;
  std::deque<Frame> frames_;
  uint32_t labels_ = 0;
  size_t depth_ = 0;
  size_t loops_ = 0;
  size_t defined_depth_ = 0;  // The number of enclosing uses of @defined.
  std::map<uint32_t, Type> pointees_;
  std::set<uint32_t> set_locals_;
  std::map<const FunctionDefinition*, uint32_t> routines_;
  std::optional<Signature> signature_;

  struct Saved {
    Node value;  // An expression in the entry's handler.
    uint32_t local;
  };
  std::unique_ptr<Handler> entry_handler_;
  std::unique_ptr<Elaborator> entry_;
  std::map<std::string, Saved> saved_;
};

}  // namespace sonde::script
