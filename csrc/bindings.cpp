#include <pybind11/pybind11.h>

#include <cstdint>
#include <type_traits>

#include "runtime.h"

namespace py = pybind11;

namespace {

// Where a kernel takes a pointer, Python passes a tensor, or None for null.
struct Address {
    void* data;

    template <class T>
    explicit operator T*() const {
        return static_cast<T*>(data);
    }
};

}  // namespace

template <>
struct py::detail::type_caster<Address> {
    PYBIND11_TYPE_CASTER(Address, const_name("Tensor | None"));

    bool load(handle tensor, bool) {
        static PyObject* const method = PyUnicode_InternFromString("data_ptr");
        if (tensor.is_none()) return value.data = nullptr, true;
        const auto address = reinterpret_steal<object>(PyObject_CallMethodNoArgs(tensor.ptr(), method));
        if (!address) throw error_already_set();
        return value.data = PyLong_AsVoidPtr(address.ptr()), true;
    }
};

namespace {

template <class T>
using FromPython = std::conditional_t<std::is_pointer_v<T>, Address, T>;

template <class Result, class... Args>
void bind(py::module_& module, const char* name, Result (*kernel)(Args...)) {
    module.def(
        name, [kernel](FromPython<Args>... args) { return kernel((Args)args...); },
        py::call_guard<py::gil_scoped_release>());
}

}  // namespace

#define BIND(name) bind(module, #name, &name);

namespace pyvox::baseline {
#include "kernels.h"
static void bind_all(py::module_ module) { PYVOX_KERNELS(BIND) }
}  // namespace pyvox::baseline

#if defined(__x86_64__)
namespace pyvox::avx2 {
#include "kernels.h"
static void bind_all(py::module_ module) { PYVOX_KERNELS(BIND) }
}  // namespace pyvox::avx2

namespace pyvox::avx512 {
#include "kernels.h"
static void bind_all(py::module_ module) { PYVOX_KERNELS(BIND) }
}  // namespace pyvox::avx512
#endif

// `instruction_sets` maps the name of each set that this processor runs to its kernels, slowest first.
PYBIND11_MODULE(_native, root) {
    root.def("release_scratch", &pyvox::release_scratch);
    bind(root, "prefer_huge_pages", &pyvox::prefer_huge_pages);
    py::dict sets;
    root.attr("instruction_sets") = sets;
    const auto add = [&](const char* name, void (*bind_all)(py::module_)) {
        py::module_ module = root.def_submodule(name);
        bind_all(module);
        sets[name] = module;
    };
#if defined(__x86_64__)
    add("baseline", pyvox::baseline::bind_all);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
    add("avx2", pyvox::avx2::bind_all);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw"))
        add("avx512", pyvox::avx512::bind_all);
#elif defined(__aarch64__)
    add("neon", pyvox::baseline::bind_all);
#else
    add("baseline", pyvox::baseline::bind_all);
#endif
}
