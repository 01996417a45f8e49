//go:build linux && cgo

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#include "nscq.h"

// NSCQ's codes are negative for errors and positive for warnings.
#define MOUNT_DEVICES 1
#define OVERFLOW (-4)

typedef struct {
	int8_t rc;
	void *session;
} session_result;

// slot returns the entry for the switch that a callback is about, or NULL after
// an error.
static ag_switch *slot(ag_switches *out, const uint8_t *uuid, int8_t rc) {
	if (rc < 0 || uuid == NULL) {
		out->rc = rc < 0 ? rc : OVERFLOW;
		return NULL;
	}
	for (int i = 0; i < out->count; i++) {
		if (memcmp(out->switches[i].uuid, uuid, 16) == 0) {
			return &out->switches[i];
		}
	}
	if (out->count == AG_MAX_SWITCHES) {
		out->rc = OVERFLOW;
		return NULL;
	}
	memcpy(out->switches[out->count].uuid, uuid, 16);
	return &out->switches[out->count++];
}

static void on_mode(const uint8_t *uuid, int8_t rc, int8_t mode, void *out) {
	ag_switch *s = slot(out, uuid, rc);
	if (s != NULL) {
		s->pcie_mode = mode;
	}
}

static void on_chain(const uint8_t *uuid, int8_t rc, ag_chain chain, void *out) {
	ag_switch *s = slot(out, uuid, rc);
	if (s != NULL) {
		s->chain = chain;
	}
}

static void on_report(const uint8_t *uuid, int8_t rc, ag_report report, void *out) {
	ag_switch *s = slot(out, uuid, rc);
	if (s != NULL) {
		s->report = report;
	}
}

static int failed(ag_switches *out, int8_t rc) {
	if (rc < 0) {
		out->rc = rc;
	}
	return out->rc < 0;
}

const char *ag_collect_switches(const char *library, uint8_t nonce[32], ag_switches *out) {
	// The library stays loaded: unloading it is not known to be safe.
	void *lib = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
	if (lib == NULL) {
		return "loading the library";
	}
	session_result (*create)(uint32_t) = dlsym(lib, "nscq_session_create");
	void (*destroy)(void *) = dlsym(lib, "nscq_session_destroy");
	int8_t (*observe)(void *, const char *, void *, void *, uint32_t) = dlsym(lib, "nscq_session_path_observe");
	int8_t (*set_input)(void *, uint32_t, void *, uint32_t) = dlsym(lib, "nscq_session_set_input");
	if (create == NULL || destroy == NULL || observe == NULL || set_input == NULL) {
		return "finding its attestation functions";
	}
	session_result opened = create(MOUNT_DEVICES);
	if (failed(out, opened.rc)) {
		return "opening a session";
	}
	const char *step = NULL;
	if (failed(out, observe(opened.session, "/{nvswitch}/config/pcie_mode", on_mode, out, 0))) {
		step = "reading the switches' mode";
	} else if (failed(out, observe(opened.session, "/{nvswitch}/config/certificate", on_chain, out, 0))) {
		step = "reading the switches' certificates";
	} else if (failed(out, set_input(opened.session, 0, nonce, 32))) {
		step = "setting the nonce";
	} else if (failed(out, observe(opened.session, "/{nvswitch}/config/attestation_report", on_report, out, 0))) {
		step = "reading the switches' reports";
	}
	destroy(opened.session);
	return step;
}
