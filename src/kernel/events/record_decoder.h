// Turns ftrace's binary records into LoggedEvents, using the formats, symbols and types of their kernel.
#pragma once

#include <array>

#include "kernel/events/call_values.h"
#include "kernel/events/event_columns.h"
#include "model/events/event_log.h"
#include "symbols/kallsyms.h"

namespace sonde {

// Each function is called only when a record needs it, and may return null.
struct KernelKnowledge {
  std::function<const KernelSymbols*()> symbols;
  std::function<const Btf*(std::string_view module)> types;
};

struct DecoderOptions {
  bool is_compatible = false;    // Prints as trace-cmd 3.4 does, even where sonde would do better.
  bool by_formats_only = false;  // Treats the function tracers' records as ordinary events.
  bool keeps_numbers = false;    // Keeps numbers in columns, even where they could have names.
};

class RecordDecoder final : LoggedBody, TypedFields {
 public:
  RecordDecoder(EventTypes& types, KernelKnowledge kernel, DecoderOptions options);
  RecordDecoder(const RecordDecoder&) = delete;
  RecordDecoder& operator=(const RecordDecoder&) = delete;
  ~RecordDecoder() = default;

  // Adds threads' names, from the lines of saved_cmdlines.
  void add_names(std::string_view lines);

  // Fills in all that the record itself holds, which stays valid until the next call. Returns false if the
  // record is of an unknown kind, or too large.
  bool decode(RawRecord record, LoggedEvent& event);

 private:
  enum class Role { plain, function, graph_entry, graph_exit, stack, packed_print };
  struct Kind {
    const EventType* type = nullptr;
    Role role = Role::plain;
    RecordField address, parent, depth, values, start, end;  // Only the fields that the role has are valid.
    mutable std::unique_ptr<EventColumns> columns;
  };
  struct Function {
    std::string name;  // The address, if there is no symbol.
    std::string_view module;
    mutable std::unique_ptr<CallValues> values;
  };

  const Kind* kind_of(uint64_t id);
  print::Symbol symbol_at(uint64_t address);
  std::optional<uint64_t> constant(std::string_view name) const;
  const Function& function_at(uint64_t address);
  size_t nesting_of(std::string_view parent, std::string_view function, int32_t cpu);
  const CallValues& call_values() const;
  EventColumns& event_columns() const;
  std::vector<Enumerator> enumerators_of(std::string_view spelling) const;
  void write_stack(TextBuffer& out) const;
  void write_packed_print(TextBuffer& out) const;

  void write(TextBuffer& out) const override;
  void write_raw(TextBuffer& out) const override { kind_->type->write_fields(out, record_, types_.tables()); }
  EventFields fields() const override { return kind_->type->values(record_); }
  std::vector<FieldType> field_types() const override;
  void write_values(TextBuffer& out) const override;
  const TypedFields* typed() const override { return this; }
  std::vector<Column> columns(View view) const override;
  void fill(View view, Cells& cells) const override;

  EventTypes& types_;
  KernelKnowledge kernel_;
  DecoderOptions options_;
  std::vector<std::unique_ptr<Kind>> kinds_;
  absl::flat_hash_map<int32_t, std::string> names_;
  std::pair<std::optional<int32_t>, std::string_view> latest_name_;
  absl::flat_hash_map<uint64_t, print::Symbol> symbols_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Function>> functions_;
  absl::flat_hash_map<int32_t, std::vector<std::string_view>> callers_;  // By CPU.
  mutable absl::flat_hash_map<uint64_t, std::vector<print::Piece>> packed_formats_;

  // These describe the record that was decoded last.
  const Kind* kind_ = nullptr;
  RawRecord record_;
  const Function* function_ = nullptr;
  size_t nesting_ = 0;
  std::array<char, 5> flags_{};
};

}  // namespace sonde
