// What a kernel knows of XLA: its arrays, its settings and a thread pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#define JAXGS_EXPORT extern "C" __attribute__((visibility("default")))

namespace jaxgs {

using Index = std::int64_t;

// A row-major array that belongs to XLA.
template <typename T>
struct Array {
  T* data;
  const Index* shape;
  Index size;

  T& operator[](Index at) const { return data[at]; }
};

struct Buffer {
  Array<char> bytes;
  std::size_t item_size;
  std::string_view name;  // the members of a list share theirs

  template <typename T>
  Array<T> as() const {
    if (item_size != sizeof(T)) throw std::invalid_argument("an array has the wrong type");
    return {reinterpret_cast<T*>(bytes.data), bytes.shape, bytes.size / Index{sizeof(T)}};
  }
};

inline const Buffer& find(const std::vector<Buffer>& buffers, std::string_view name) {
  for (const Buffer& buffer : buffers) {
    if (buffer.name == name) return buffer;
  }
  throw std::invalid_argument("no array " + std::string(name));
}

// An array that may be None. It is then empty, and its data is null.
template <typename T>
Array<T> find_optional(const std::vector<Buffer>& buffers, std::string_view name) {
  for (const Buffer& buffer : buffers) {
    if (buffer.name == name) return buffer.as<T>();
  }
  return {};
}

class Call {
 public:
  std::vector<Buffer> inputs, outputs;
  Index threads = 1;

  template <typename T>
  Array<const T> input(std::string_view name) const {
    return find(inputs, name).as<const T>();
  }
  template <typename T>
  Array<const T> optional_input(std::string_view name) const {
    return find_optional<const T>(inputs, name);
  }
  template <typename T>
  Array<T> output(std::string_view name) const {
    return find(outputs, name).as<T>();
  }
  template <typename T>
  Array<T> optional_output(std::string_view name) const {
    return find_optional<T>(outputs, name);
  }
  Index integer(std::string_view name) const { return static_cast<Index>(number(name)); }

  virtual double number(std::string_view name) const = 0;
  virtual void schedule(std::function<void()> task) const = 0;
  virtual void fail(bool out_of_memory, const char* message) = 0;
  virtual ~Call() = default;
};

// The one function that each variant's library exports.
using Entry = void (*)(std::string_view kernel, Call& call);

}  // namespace jaxgs
