#include "kernel/events/record_decoder.h"

#include "base/lines.h"

namespace sonde {
namespace {

// A cache is emptied when it passes this size, so that memory does not grow with the length of a trace.
constexpr size_t kMostCached = 1 << 18;

// The flags column of ftrace: interrupts off, need to reschedule, hard or soft interrupt, and two counts.
std::array<char, 5> flags_text(uint64_t flags, uint64_t preemption) {
  const auto has = [&](uint64_t bit) { return (flags & bit) != 0; };
  const auto digit = [](uint64_t value) { return ".123456789abcdef"[value & 15]; };
  std::array<char, 5> text{has(0x01) ? 'd' : '.', '.', '.', digit(preemption), digit(preemption >> 4)};
  if (has(0x02)) text[1] = 'L';
  if (has(0x04)) text[1] = 'N';
  if (has(0x10)) text[2] = 's';
  if (has(0x08)) text[2] = has(0x10) ? 'H' : 'h';
  return text;
}

}  // namespace

RecordDecoder::RecordDecoder(EventTypes& types, KernelKnowledge kernel, DecoderOptions options)
    : types_(types), kernel_(std::move(kernel)), options_(options) {
  print::Tables& tables = types.tables();
  tables.is_compatible = options.is_compatible;
  tables.symbol_at = [this](uint64_t address) { return symbol_at(address); };
  tables.constant = [this](std::string_view name) { return constant(name); };
}

void RecordDecoder::add_names(std::string_view lines) {
  latest_name_ = {};
  constexpr size_t kLongestLine = 255;
  while (!lines.empty()) {
    const std::string_view line = take_line(lines).substr(0, kLongestLine);
    const size_t space = line.find(' ');
    const std::optional<uint64_t> tid = parse_number(line.substr(0, space));
    if (tid && space != std::string_view::npos) names_[static_cast<int32_t>(*tid)] = line.substr(space + 1);
  }
}

print::Symbol RecordDecoder::symbol_at(uint64_t address) {
  if (symbols_.size() > kMostCached) symbols_.clear();
  const auto [place, is_new] = symbols_.try_emplace(address);
  const KernelSymbols* all = is_new ? kernel_.symbols() : nullptr;
  const KernelSymbol* found = all != nullptr ? all->containing(address) : nullptr;
  if (found == nullptr || found->address == 0 || (found->address != address && !all->size_of(*found)))
    return place->second;
  // Where symbols share an address, the first is the function, and the others mark where sections begin.
  while (found != all->functions().data() && std::prev(found)->address == found->address) --found;
  place->second = {found->name, found->module, address - found->address};
  return place->second;
}

// The value of a name in a print format. Compatible mode copies libtraceevent, which uses a symbol's address.
std::optional<uint64_t> RecordDecoder::constant(std::string_view name) const {
  if (!options_.is_compatible) {
    const Btf* types = kernel_.types({});
    return types != nullptr ? types->enumerator_named(name) : std::nullopt;
  }
  const KernelSymbols* all = kernel_.symbols();
  const std::vector<const KernelSymbol*> found = all != nullptr ? all->named(name) : decltype(found){};
  return found.empty() ? std::nullopt : std::optional{found.front()->address};
}

const RecordDecoder::Function& RecordDecoder::function_at(uint64_t address) {
  std::unique_ptr<Function>& known = functions_[address];
  if (known) return *known;
  const print::Symbol symbol = symbol_at(address);
  known = std::make_unique<Function>();
  known->name = symbol.name.empty() ? fmt::format("{:#x}", address) : printable(symbol.name);
  known->module = symbol.module;
  return *known;
}

// The function tracer records no depths. So a call is nested beneath the entry in its CPU's latest chain of
// calls that has its caller's name.
size_t RecordDecoder::nesting_of(std::string_view parent, std::string_view function, int32_t cpu) {
  constexpr size_t kDeepest = 1000;
  std::vector<std::string_view>& chain = callers_[cpu];
  auto level = static_cast<size_t>(std::ranges::find(chain, parent) - chain.begin());
  if (level == chain.size() || level == kDeepest) level = 0;
  chain.resize(std::max(chain.size(), level + 2));
  chain[level] = parent;
  chain[level + 1] = function;
  return level;
}

const RecordDecoder::Kind* RecordDecoder::kind_of(uint64_t id) {
  if (id < kinds_.size() && kinds_[id]) return kinds_[id].get();
  const EventType* type = types_.find(id);
  if (type == nullptr) return nullptr;
  kinds_.resize(std::max<size_t>(kinds_.size(), id + 1));
  kinds_[id] = std::make_unique<Kind>(Kind{type});
  Kind& kind = *kinds_[id];
  if (type->system != "ftrace") return &kind;
  const auto field = [&](std::string_view name, std::string_view other = {}) {
    const RecordField* found = type->field(name) != nullptr ? type->field(name) : type->field(other);
    return found != nullptr ? *found : RecordField{.offset = UINT32_MAX};
  };
  const std::string& name = type->name;
  if (name == "bprint") kind.role = Role::packed_print;
  if (name == "kernel_stack" || name == "user_stack") kind.role = Role::stack;
  if (!options_.by_formats_only) {
    if (name == "function") kind.role = Role::function;
    if (name == "funcgraph_entry" || name == "fgraph_retaddr_entry") kind.role = Role::graph_entry;
    if (name == "funcgraph_exit") kind.role = Role::graph_exit;
  }
  kind.address = field("ip", "func");
  kind.parent = field("parent_ip", "fmt");
  kind.depth = field("depth", "size");
  kind.values = field("args", "buf");
  if (kind.role == Role::graph_exit) kind.values = field("retval");
  if (kind.role == Role::stack) kind.values = field("caller");
  kind.start = field("calltime");
  kind.end = field("rettime");
  return &kind;
}

std::vector<LoggedBody::FieldType> RecordDecoder::field_types() const {
  std::vector<FieldType> types;
  types.reserve(kind_->type->fields.size());
  for (const RecordField& field : kind_->type->fields) types.push_back({field.type, field.size});
  return types;
}

bool RecordDecoder::decode(RawRecord record, LoggedEvent& event) {
  event.kind = static_cast<uint32_t>(record.number(0, 2));
  kind_ = kind_of(event.kind);
  // A dynamic field has 16 bits each for its offset and length, so no field reaches beyond this.
  constexpr size_t kLargestRecord = 128 << 10;
  if (kind_ == nullptr || record.bytes.size() > kLargestRecord) return false;
  record_ = record;
  event.system = kind_->type->system;
  event.name = kind_->type->name;
  event.flag_bits = static_cast<uint8_t>(record.number(2, 1));
  flags_ = flags_text(event.flag_bits, record.number(3, 1));
  event.flags = {flags_.data(), flags_.size()};
  event.tid = static_cast<int32_t>(record.number(4, 4));
  if (latest_name_.first != event.tid) {
    const auto named = names_.find(event.tid);
    latest_name_ = {event.tid, named != names_.end() ? std::string_view{named->second} : "<...>"};
    if (event.tid == 0) latest_name_.second = "<idle>";
  }
  event.comm = latest_name_.second;
  event.body = this;

  const Role role = kind_->role;
  event.is_stack = role == Role::stack;
  event.step = LoggedEvent::Step::none;
  if (role == Role::graph_entry) event.step = LoggedEvent::Step::entry;
  if (role == Role::graph_exit) event.step = LoggedEvent::Step::exit;
  event.function = event.module = event.parent = {};
  if (role != Role::function && event.step == LoggedEvent::Step::none) return true;
  if (functions_.size() > kMostCached) functions_.clear();
  function_ = &function_at(record.number(kind_->address));
  event.function = function_->name;
  event.module = function_->module;
  // The kernel gives a call that set_graph_notrace hides a depth below zero.
  constexpr uint64_t kDeepest = 1000;
  event.depth = static_cast<uint32_t>(std::min(record.number(kind_->depth), kDeepest));
  event.duration_ns = record.number(kind_->end) - record.number(kind_->start);
  if (role != Role::function) return true;
  event.parent = symbol_at(record.number(kind_->parent)).name;
  nesting_ = event.parent.empty()
                 ? 0
                 : nesting_of(event.parent, symbol_at(record.number(kind_->address)).name, event.cpu);
  return true;
}

const CallValues& RecordDecoder::call_values() const {
  if (!function_->values) {
    function_->values = std::make_unique<CallValues>(
        kernel_.types(options_.is_compatible ? std::string_view{} : function_->module), function_->name,
        types_.tables().long_size, options_.is_compatible);
  }
  return *function_->values;
}

void RecordDecoder::write_values(TextBuffer& out) const {
  const RawRecord words = record_.part(kind_->values.offset);
  if (words.bytes.empty()) return;
  if (kind_->role == Role::graph_exit) return call_values().write_result(out, record_.number(kind_->values));
  call_values().write_arguments(out, words);
}

// A type that the kernel's BTF lacks may be a module's. The event's __traceiter_ function shows which module.
std::vector<Enumerator> RecordDecoder::enumerators_of(std::string_view spelling) const {
  if (spelling.starts_with("const ")) spelling.remove_prefix(std::strlen("const "));
  const Btf* types = spelling.starts_with("enum ") || spelling.ends_with("_t") ? kernel_.types({}) : nullptr;
  if (types == nullptr) return {};
  std::optional<Type> type = types->type_named(spelling);
  const KernelSymbols* symbols = type ? nullptr : kernel_.symbols();
  for (const KernelSymbol* symbol : symbols != nullptr ? symbols->named("__traceiter_" + kind_->type->name)
                                                       : std::vector<const KernelSymbol*>{}) {
    if (const Btf* own = kernel_.types(symbol->module); own != nullptr && !type)
      type = own->type_named(spelling);
  }
  return type ? type->underlying().enumerators() : std::vector<Enumerator>{};
}

EventColumns& RecordDecoder::event_columns() const {
  if (!kind_->columns) {
    kind_->columns = std::make_unique<EventColumns>(
        *kind_->type, types_.tables(), [this](std::string_view spelling) { return enumerators_of(spelling); },
        !options_.keeps_numbers);
  }
  return *kind_->columns;
}

std::vector<Column> RecordDecoder::columns(View view) const {
  if (view == View::arguments) return call_values().argument_columns();
  if (view == View::result) return {call_values().result_column()};
  return kind_->role == Role::packed_print ? std::vector<Column>{{"text"}} : event_columns().columns();
}

void RecordDecoder::fill(View view, Cells& cells) const {
  const RawRecord words = record_.part(kind_->values.offset);
  if (view == View::arguments) return call_values().add_arguments(cells, words);
  if (view == View::result)
    return call_values().add_result(
        cells, words.bytes.empty() ? std::nullopt : std::optional{record_.number(kind_->values)});
  if (kind_->role != Role::packed_print) return event_columns().fill(record_, cells);
  TextBuffer text;
  write_packed_print(text);
  cells.add_text(text.text());
}

// The print format of a stack event shows only eight frames, so stacks are written here instead.
void RecordDecoder::write_stack(TextBuffer& out) const {
  const print::Tables& tables = types_.tables();
  const RawRecord frames = record_.part(kind_->values.offset);
  const print::Conversion by_name{.letter = 'p', .extension = "s", .bits = tables.long_size * 8};
  const uint64_t count = kind_->depth.size != 0 ? record_.number(kind_->depth) : UINT64_MAX;
  for (uint64_t i = 0; i < count && frames.holds(i * tables.long_size, tables.long_size); ++i) {
    const uint64_t address = frames.number(i * tables.long_size, tables.long_size);
    if (address == 0 || sign_extended(address, by_name.bits) == -1) break;
    out.put(i == 0 ? "\t=> " : "\n\t=> ");
    by_name.write_number(out, address, tables);
  }
}

void RecordDecoder::write_packed_print(TextBuffer& out) const {
  const print::Tables& tables = types_.tables();
  const uint64_t address = record_.number(kind_->parent);
  print::Conversion{.letter = 'p', .extension = "s", .bits = 64}.write_number(
      out, record_.number(kind_->address), tables);
  const auto text = tables.strings.find(address);
  if (text == tables.strings.end()) return out.put(fmt::format(": (NO FORMAT FOUND at {:x})", address));
  constexpr size_t kMostFormats = 1024;
  if (packed_formats_.size() > kMostFormats) packed_formats_.clear();
  const auto [format, is_new] = packed_formats_.try_emplace(address);
  if (is_new) format->second = print::parse_pieces(text->second, tables);
  out.put(": ");
  print::write_packed(out, format->second, record_.part(kind_->values.offset), tables);
  if (out.text().ends_with('\n')) out.cut(out.size() - 1);
}

void RecordDecoder::write(TextBuffer& out) const {
  if (kind_->role == Role::packed_print) return write_packed_print(out);
  if (kind_->role == Role::stack && !options_.is_compatible) return write_stack(out);
  if (kind_->role != Role::function) return kind_->type->write(out, record_, types_.tables());
  out.put_repeated(' ', nesting_ * 3);
  out.put(function_->name);
  if (record_.part(kind_->values.offset).bytes.empty()) return;
  out.put('(');
  write_values(out);
  out.put(')');
}

}  // namespace sonde
