/* Python's signal handlers, in the middle of a long call. See simdfrag/runtime/interrupts.py. */
#ifndef SIMDFRAG_SIGNALS_H
#define SIMDFRAG_SIGNALS_H

#include "api.h"
#include "scope.h"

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

static void put_back(PyObject *exception) {
    PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
}

/* The functions of interrupts.py and of Python's own module, and whether SIGINT is taken over. */
static struct {
    PyObject *is_pending, *launching, *signals;
    int deferring;
} interrupts;

static int import_interrupts(void) {
    PyObject *module = PyImport_ImportModule("simdfrag.runtime.interrupts");
    const int found = module && (interrupts.launching = PyObject_GetAttrString(module, "launching")) &&
                      (interrupts.is_pending = PyObject_GetAttrString(module, "is_pending")) &&
                      (interrupts.signals = PyObject_GetAttrString(module, "_signal"));
    Py_XDECREF(module);
    return found;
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
    const uint64_t mode = sf_get_mode(), users = users_mode;
    if (mode == SF_DEFAULT_MODE) sf_set_mode(users);
    users_mode = SF_DEFAULT_MODE;
    int stop = PyErr_CheckSignals();
    users_mode = users;
    sf_set_mode(mode);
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
    put_back(watch->raised);
    watch->raised = NULL;
    return NULL;
}

static PyObject *reraise(PyObject *Py_UNUSED(module), PyObject *address) {
    sf_watch *watch = PyLong_AsVoidPtr(address);
    if (!watch || !watch->raised) return PyErr_Format(PyExc_ValueError, "nothing was raised");
    return raise_kept(watch);
}

/* Gives the handler before. signal.signal also resets the system's action, which another library
 * may have wrapped. */
static PyObject *set_handler(PyObject *handler) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action)) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *before = PyObject_CallMethod(interrupts.signals, "signal", "iO", SIGINT, handler);
    sigaction(SIGINT, &action, NULL);
    return before;
}

static int is_handler(PyObject *handler) {
    PyObject *current = PyObject_CallMethod(interrupts.signals, "getsignal", "i", SIGINT);
    Py_XDECREF(current);
    PyErr_Clear();
    return current == handler;
}

#define MOST_RESTORES 100

/* deferring(handler, function, args, keywords) */
static PyObject *deferring(PyObject *Py_UNUSED(module), PyObject *given) {
    PyObject *handler, *function, *args, *keywords;
    if (!PyArg_ParseTuple(given, "OOO!O!", &handler, &function, &PyTuple_Type, &args, &PyDict_Type,
                          &keywords))
        return NULL;
    PyObject *before = set_handler(handler);
    if (!before) return NULL;
    interrupts.deferring = 1;
    PyObject *returned = PyObject_Call(function, args, keywords);
    interrupts.deferring = 0;
    PyObject *raised = returned ? NULL : take_exception();
    /* A handler may have set another, which stays. One that is due runs first, and may raise. */
    for (int tries = 0; tries < MOST_RESTORES && is_handler(handler); tries++) {
        PyObject *replaced = set_handler(before);
        if (!replaced) Py_XSETREF(raised, take_exception());
        Py_XDECREF(replaced);
    }
    Py_DECREF(before);
    if (!raised) return returned;
    Py_XDECREF(returned);
    put_back(raised);
    return NULL;
}

#endif
