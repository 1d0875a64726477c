/* Python's signal handlers, in the middle of a long call. See simdfrag/runtime/interrupts.py. */
#ifndef SIMDFRAG_SIGNALS_H
#define SIMDFRAG_SIGNALS_H

#include "api.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

/* Only that thread runs handlers, so no other need wait for the GIL. */
static int on_main_thread(void) {
#ifdef __linux__
    return syscall(SYS_gettid) == getpid();
#else
    return pthread_main_np() > 0;
#endif
}

static PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

/* The functions of interrupts.py, and whether it has taken over SIGINT. */
static struct {
    PyObject *is_pending, *launching;
    int deferring;
} interrupts;

static int import_interrupts(void) {
    PyObject *module = PyImport_ImportModule("simdfrag.runtime.interrupts");
    const int found = module && (interrupts.launching = PyObject_GetAttrString(module, "launching")) &&
                      (interrupts.is_pending = PyObject_GetAttrString(module, "is_pending"));
    Py_XDECREF(module);
    return found;
}

static PyObject *set_deferring(PyObject *Py_UNUSED(module), PyObject *flag) {
    interrupts.deferring = flag == Py_True;
    Py_RETURN_NONE;
}

/* A replayed call may be one launch of an op that runs in Python. Returns 0 on an error. */
static inline int announce_launch(void) {
    if (!interrupts.deferring) return 1;
    PyObject *none = PyObject_CallNoArgs(interrupts.launching);
    Py_XDECREF(none);
    return none != NULL;
}

/* Whether an exception is the first Ctrl-C of its call, whose Python part may have deferred one. */
static int is_first_interrupt(PyObject *exception) {
    if (!PyErr_GivenExceptionMatches(exception, PyExc_KeyboardInterrupt)) return 0;
    PyObject *pending = PyObject_CallNoArgs(interrupts.is_pending);
    const int first = pending == Py_False;
    Py_XDECREF(pending);
    PyErr_Clear(); /* it can only be one more interrupt */
    return first;
}

int sf_run_handlers(sf_watch *watch) {
    if (!on_main_thread()) return 0;
    const PyGILState_STATE state = PyGILState_Ensure();
    const pid_t process = getpid();
    int stop = PyErr_CheckSignals();
    const int forked = getpid() != process; /* what other threads had begun is lost */
    if (forked && !stop)
        PyErr_SetString(PyExc_RuntimeError,
                        "a signal handler forked during this call, which only the parent can finish");
    if (forked || stop) {
        PyObject *earlier = watch->raised;
        watch->raised = take_exception();
        stop = forked || earlier || !watch->defers || !is_first_interrupt(watch->raised);
        Py_XDECREF(earlier);
    }
    PyGILState_Release(state);
    return stop;
}

/* Raises what a handler raised during the call. */
static PyObject *raise_kept(sf_watch *watch) {
    PyObject *value = watch->raised;
    watch->raised = NULL;
    PyErr_Restore(Py_NewRef(Py_TYPE(value)), value, PyException_GetTraceback(value));
    return NULL;
}

static PyObject *reraise(PyObject *Py_UNUSED(module), PyObject *address) {
    sf_watch *watch = PyLong_AsVoidPtr(address);
    if (!watch || !watch->raised) return PyErr_Format(PyExc_ValueError, "nothing was raised");
    return raise_kept(watch);
}

/* keeping_action(function, *args). signal.signal also resets the system's action, which another
 * library may have wrapped. */
static PyObject *keeping_action(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    struct sigaction action;
    if (!count || sigaction(SIGINT, NULL, &action))
        return PyErr_Format(PyExc_TypeError, "keeping_action(function, *args)");
    PyObject *returned = PyObject_Vectorcall(args[0], args + 1, count - 1, NULL);
    sigaction(SIGINT, &action, NULL);
    return returned;
}

#endif
