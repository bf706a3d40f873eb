// The player of the standalone page. html_viewer.py writes the data that it reads.
const data = JSON.parse(getElement("data").textContent);
const OVERLAY_NAMES = ["boxes", "labels", "skeletons", "truth"];
const JOINT_SIZE = 0.04; // Metres.

const camera = { yaw: 0, pitch: data.clips[0].pitchDeg, zoom: 1, pan: [0, 0, 0] };
let clip, xyz, flow, rgb, overlays;
let frame = 0;
let playing = true;
let needsRedraw = true;
let lastFrameTime = 0;

function decodeBase64(base64) {
  const text = atob(base64);
  const array = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) array[i] = text.charCodeAt(i);
  return array;
}

const decodeFloats = (base64) => new Float32Array(decodeBase64(base64).buffer);

function decodeOverlay(overlay) {
  if (!overlay) return null;
  const decoded = { ...overlay, rgb: decodeBase64(overlay.rgb) };
  for (const key of ["vertices", "positions", "centres"]) {
    if (key in overlay) decoded[key] = decodeFloats(overlay[key]);
  }
  return decoded;
}

function decodeOverlays(encoded) {
  return encoded && {
    offset: encoded.offset,
    boxes: decodeOverlay(encoded.boxes),
    labels: decodeOverlay(encoded.labels),
    skeletons: decodeOverlay(encoded.skeletons),
    truth: decodeOverlays(encoded.truth),
  };
}

function openOverlays() {
  overlays = decodeOverlays(clip.overlays);
  for (const name of OVERLAY_NAMES) {
    getElement(`show-${name}`).parentElement.hidden = !overlays[name];
  }
  getElement("overlays").hidden = !OVERLAY_NAMES.some((name) => overlays[name]);
  getElement("joint-legend").innerHTML = clip.overlays.legend;
  getElement("cutaway").parentElement.hidden = !clip.isScene;
  getElement("floor-note").hidden = clip.isScene;
  const ids = [...new Set(overlays.labels?.ids)].sort((a, b) => a - b);
  const options = ids.map((id) => new Option(`person ${id}`, id));
  getElement("focus").replaceChildren(new Option("crowd", ""), ...options);
  getElement("focus").parentElement.hidden = !ids.length;
}

function openClip(index) {
  index = (index + data.clips.length) % data.clips.length;
  getElement("sequence").selectedIndex = index;
  clip = data.clips[index];
  xyz = decodeFloats(clip.xyz);
  const names = Object.keys(clip.colourings);
  const selectedName = getElement("colour").value || data.colouring;
  const options = names.map((name) => new Option(name, name, false, name === selectedName));
  getElement("colour").replaceChildren(...options);
  getElement("facts").innerHTML = clip.facts; // Escaped by legends.py, as the legends are.
  getElement("frame").max = clip.times.length - 1;
  frame = 0;
  openOverlays();
  updateColours();
}

function updateColours() {
  const name = getElement("colour").value;
  const colouring = clip.colourings[name];
  flow = name in clip.flows ? decodeFloats(clip.flows[name]) : null;
  getElement("flow-note").hidden = !flow;
  rgb = decodeBase64(colouring.values);
  if (colouring.palette !== null) {
    const [indices, palette] = [rgb, decodeBase64(colouring.palette)];
    rgb = new Uint8Array(3 * indices.length);
    for (let i = 0; i < rgb.length; i++) rgb[i] = palette[3 * indices[(i / 3) | 0] + (i % 3)];
  }
  getElement("legend").innerHTML = colouring.legend;
  needsRedraw = true;
}

function setPlaying(value) {
  playing = value;
  getElement("play").textContent = playing ? "Pause" : "Play";
}

function seekFrame(index) {
  setPlaying(false);
  frame = (index + clip.times.length) % clip.times.length;
  needsRedraw = true;
}

function getCameraAxes() {
  const [yaw, pitch] = [camera.yaw, camera.pitch].map((degrees) => (degrees * Math.PI) / 180);
  const [cy, sy, cp, sp] = [Math.cos(yaw), Math.sin(yaw), Math.cos(pitch), Math.sin(pitch)];
  return { forward: [cy * cp, sy * cp, -sp], right: [sy, -cy, 0], up: [cy * sp, sy * sp, cp] };
}

function getCameraDistance() {
  if (getElement("focus").value) return camera.zoom * data.focusDistance;
  return camera.zoom * clip.distance[getElement("follow").checked ? "near" : "far"];
}

function getCameraTarget() {
  if (getElement("focus").value) {
    // In a frame without that person, use their last row before it, or else their first.
    const { ids, centres } = overlays.labels;
    const id = Number(getElement("focus").value);
    const lastRow = ids.slice(0, clip.overlays.offset[frame + 1]).lastIndexOf(id);
    const row = lastRow < 0 ? ids.indexOf(id) : lastRow;
    return [...centres.subarray(3 * row, 3 * row + 3)];
  }
  return [...(getElement("follow").checked ? clip.track[frame] : [0, 0]), clip.height / 2];
}

function focusOnPerson() {
  Object.assign(camera, { zoom: 1, pan: [0, 0, 0] });
  needsRedraw = true;
  if (!getElement("focus").value) return;
  const { offset, labels } = overlays;
  const id = Number(getElement("focus").value);
  if (labels.ids.slice(offset[frame], offset[frame + 1]).includes(id)) return;
  const firstRow = labels.ids.indexOf(id);
  frame = offset.findIndex((row) => row > firstRow) - 1;
}

function drawOverlays(overlays, view) {
  const rows = overlays.offset.slice(frame, frame + 2);
  const isShown = (name) => overlays[name] && getElement(`show-${name}`).checked;
  if (isShown("truth")) drawOverlays(overlays.truth, view);
  gl.enable(gl.DEPTH_TEST);
  if (isShown("boxes")) drawWireframes(overlays.boxes, ...rows);
  if (isShown("labels")) drawLabels(overlays.labels, ...rows, view);
  if (isShown("skeletons")) {
    // Joints lie inside the body. From close by, they are drawn over the points that hide them.
    if (getCameraDistance() < 3 * data.focusDistance) gl.disable(gl.DEPTH_TEST);
    gl.uniform1f(getUniform("size"), (JOINT_SIZE * view.focal) / 2);
    gl.uniform1f(getUniform("minSize"), 1);
    drawWireframes(overlays.skeletons, ...rows);
    drawVertices(overlays.skeletons, ...rows);
  }
}

function renderFrame() {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  Object.assign(getElement("labels"), { width, height }); // This also clears it.
  gl.viewport(0, 0, width, height);
  gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);

  const target = getCameraTarget().map((value, i) => value + camera.pan[i]);
  const axes = getCameraAxes();
  const eye = target.map((value, i) => value - getCameraDistance() * axes.forward[i]);
  for (const [name, vector] of Object.entries({ ...axes, eye, background: BACKGROUND })) {
    gl.uniform3fv(getUniform(name), vector);
  }
  const focal = Math.min(width, height) / Math.tan((data.fovDeg * Math.PI) / 360);
  gl.uniform2f(getUniform("focal"), focal / width, focal / height);
  gl.uniform1f(getUniform("size"), (clip.pointSize * getElement("size").value * focal) / 2);
  gl.uniform1f(getUniform("minSize"), 2 * Math.max(getElement("size").value, 0.5));

  const stopRow = getElement("cutaway").checked ? clip.cutawayStops[frame] : clip.offset[frame + 1];
  const [start, stop] = [3 * clip.offset[frame], 3 * stopRow];
  gl.disable(gl.DEPTH_TEST);
  if (!clip.isScene) drawFloor(target, getCameraDistance());
  gl.enable(gl.DEPTH_TEST);
  const [frameXyz, frameRgb] = [xyz.subarray(start, stop), rgb.subarray(start, stop)];
  drawPrimitives(gl.POINTS, frameXyz, frameRgb);
  if (flow) drawFlow(frameXyz, flow.subarray(start, stop), frameRgb, axes.forward);
  drawOverlays(overlays, { eye, axes, focal });

  getElement("frame").value = frame;
  const count = ((stop - start) / 3).toLocaleString("en");
  const frameNumber = clip.firstFrame + frame;
  const seconds = clip.times[frame].toFixed(2);
  getElement("status").textContent = `frame ${frameNumber}, ${seconds} s, ${count} points`;
  getElement("scores").textContent = clip.scores[frame] ?? "";
}

function onAnimationFrame(now) {
  const period = 1000 / (clip.rate * getElement("speed").value);
  const steps = Math.floor((now - lastFrameTime) / period);
  if (!playing || !lastFrameTime) lastFrameTime = now;
  else if (steps > 0) {
    frame = (frame + steps) % clip.times.length;
    lastFrameTime += steps * period;
    needsRedraw = true;
  }
  if (needsRedraw) renderFrame();
  needsRedraw = false;
  requestAnimationFrame(onAnimationFrame);
}

const stepClip = (step) => openClip(getElement("sequence").selectedIndex + step);
getElement("sequence").onchange = () => stepClip(0);
getElement("previous").onclick = () => stepClip(-1);
getElement("next").onclick = () => stepClip(1);
getElement("colour").onchange = updateColours;
getElement("play").onclick = () => setPlaying(!playing);
getElement("frame").oninput = () => seekFrame(Number(getElement("frame").value));
const requestRedraw = () => (needsRedraw = true);
getElement("size").oninput = requestRedraw;
getElement("follow").onchange = requestRedraw;
for (const name of OVERLAY_NAMES) getElement(`show-${name}`).onchange = requestRedraw;
getElement("focus").onchange = focusOnPerson;
getElement("previous-frame").onclick = () => seekFrame(frame - 1);
getElement("next-frame").onclick = () => seekFrame(frame + 1);
getElement("cutaway").onchange = requestRedraw;
window.onresize = requestRedraw;
for (const button of document.querySelectorAll("[data-yaw]")) {
  button.onclick = () => {
    const { yaw, pitch = clip.pitchDeg } = button.dataset;
    Object.assign(camera, { yaw: Number(yaw), pitch: Number(pitch), zoom: 1, pan: [0, 0, 0] });
    needsRedraw = true;
  };
}

function zoomCamera(factor) {
  camera.zoom = Math.max(0.02, Math.min(20, camera.zoom * factor));
  needsRedraw = true;
}

const positionByPointer = new Map();
canvas.onpointerdown = ({ pointerId, clientX, clientY }) => {
  canvas.setPointerCapture(pointerId);
  positionByPointer.set(pointerId, [clientX, clientY]);
};
canvas.onlostpointercapture = ({ pointerId }) => positionByPointer.delete(pointerId);
canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onpointermove = ({ pointerId, buttons, shiftKey, clientX, clientY }) => {
  if (!positionByPointer.has(pointerId)) return;
  const [lastX, lastY] = positionByPointer.get(pointerId);
  const [movementX, movementY] = [clientX - lastX, clientY - lastY];
  positionByPointer.set(pointerId, [clientX, clientY]);
  const otherPointer = [...positionByPointer].find(([id]) => id !== pointerId);
  if (otherPointer) {
    const [x, y] = otherPointer[1];
    zoomCamera((Math.hypot(lastX - x, lastY - y) + 1) / (Math.hypot(clientX - x, clientY - y) + 1));
  } else if (shiftKey || buttons > 1) {
    const { right, up } = getCameraAxes();
    const scale = (0.63 * getCameraDistance()) / canvas.clientHeight;
    camera.pan = camera.pan.map((v, i) => v + scale * (movementY * up[i] - movementX * right[i]));
  } else {
    camera.yaw -= 0.4 * movementX;
    camera.pitch = Math.max(-89, Math.min(89, camera.pitch + 0.4 * movementY));
  }
  needsRedraw = true;
};
canvas.onwheel = (event) => {
  event.preventDefault();
  zoomCamera(Math.exp(event.deltaY / 800));
};

const KEY_HANDLERS = {
  " ": () => setPlaying(!playing),
  ArrowLeft: () => seekFrame(frame - 1),
  ArrowRight: () => seekFrame(frame + 1),
  ArrowUp: () => stepClip(-1),
  ArrowDown: () => stepClip(1),
};
// A clicked control keeps the focus, but not the keys. One that Tab reached keeps them until Esc.
let usesTabNavigation = false;
window.onpointerdown = () => (usesTabNavigation = false);
window.onkeydown = (event) => {
  if (event.key === "Tab") usesTabNavigation = true;
  if (event.key === "Escape") usesTabNavigation = false;
  if (!(event.key in KEY_HANDLERS) || event.altKey || event.ctrlKey || event.metaKey) return;
  const keyConsumers = event.key === " " ? "select, button, [type=checkbox]" : "select, #size";
  if (event.target.matches(keyConsumers)) {
    if (usesTabNavigation) return;
    event.target.blur();
  }
  event.preventDefault();
  KEY_HANDLERS[event.key]();
};

getElement("sequence").append(...data.clips.map(({ title }) => new Option(title)));
openClip(0);
requestAnimationFrame(onAnimationFrame);
