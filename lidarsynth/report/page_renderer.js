// The WebGL drawing functions of the standalone page. page.js follows this file in one script.
"use strict";

const getElement = (id) => document.getElementById(id);
const canvas = getElement("view");
const gl = canvas.getContext("webgl", { alpha: false });
if (!gl) {
  getElement("status").textContent = "This browser has no WebGL.";
  throw new Error("no WebGL");
}

const VERTEX_SHADER = `
  attribute vec3 position, colour;
  uniform vec3 eye, right, up, forward;
  uniform vec2 focal;
  uniform float size, minSize;
  varying vec3 vertexColour, worldPosition;
  void main() {
    vec3 ray = position - eye;
    float depth = dot(ray, forward);
    // The near plane is at 5 cm and the far one at infinity.
    gl_Position = vec4(focal * vec2(dot(ray, right), dot(ray, up)), depth - 0.1, depth);
    gl_PointSize = max(size / depth, minSize);
    vertexColour = colour;
    worldPosition = position;
  }`;
const FRAGMENT_SHADER = `
  precision highp float;
  uniform bool drawsDiscs;
  uniform vec3 fade, background;
  varying vec3 vertexColour, worldPosition;
  void main() {
    float edge = drawsDiscs ? 2.0 * length(gl_PointCoord - 0.5) : 0.0;
    if (edge > 1.0) discard;
    float faded = min(distance(worldPosition.xy, fade.xy) * fade.z, 1.0);
    vec3 shaded = edge > 0.8 ? 0.7 * vertexColour : vertexColour;
    gl_FragColor = vec4(mix(shaded, background, faded), 1.0);
  }`;
const BACKGROUND = [22 / 255, 24 / 255, 29 / 255];
const MAX_FLOOR_RADIUS = 40;
const BARB_FRACTION = 0.3;
const MAX_BARB_LENGTH = 0.025; // Metres.

const program = gl.createProgram();
for (const [shaderType, source] of [
  [gl.VERTEX_SHADER, VERTEX_SHADER],
  [gl.FRAGMENT_SHADER, FRAGMENT_SHADER],
]) {
  const shader = gl.createShader(shaderType);
  gl.shaderSource(shader, source);
  gl.compileShader(shader);
  gl.attachShader(program, shader);
}
gl.linkProgram(program);
gl.useProgram(program);
gl.clearColor(...BACKGROUND, 1);
const getUniform = (name) => gl.getUniformLocation(program, name);
const buffers = { position: gl.createBuffer(), colour: gl.createBuffer() };

function drawPrimitives(mode, positions, colours) {
  if (!positions.length) return;
  for (const [name, array, type] of [
    ["position", positions, gl.FLOAT],
    ["colour", colours, gl.UNSIGNED_BYTE],
  ]) {
    const location = gl.getAttribLocation(program, name);
    gl.bindBuffer(gl.ARRAY_BUFFER, buffers[name]);
    gl.bufferData(gl.ARRAY_BUFFER, array, gl.STREAM_DRAW);
    gl.enableVertexAttribArray(location);
    gl.vertexAttribPointer(location, 3, type, name === "colour", 0, 0);
  }
  gl.uniform1i(getUniform("drawsDiscs"), mode === gl.POINTS);
  gl.drawArrays(mode, 0, positions.length / 3);
}

function drawFloor([x, y], cameraDistance) {
  const radius = Math.ceil(Math.min(1.2 * cameraDistance, MAX_FLOOR_RADIUS));
  const endpoints = [];
  // Short segments, because some renderers drop a line that passes behind the camera.
  for (let u = Math.round(x) - radius; u < x + radius; u++) {
    for (let v = Math.round(y) - radius; v < y + radius; v++) {
      endpoints.push(u, v, 0, u + 1, v, 0, u, v, 0, u, v + 1, 0);
    }
  }
  gl.uniform3f(getUniform("fade"), x, y, 1 / radius);
  drawPrimitives(gl.LINES, new Float32Array(endpoints), new Uint8Array(endpoints.length).fill(84));
  gl.uniform3f(getUniform("fade"), 0, 0, 0);
}

// Draws the arrows of `build_arrows` in overlays.py, whose heads face the camera.
function drawFlow(xyz, flow, rgb, forward) {
  const endpoints = new Float32Array(6 * xyz.length);
  const colours = new Uint8Array(endpoints.length);
  let length = 0;
  for (let i = 0; i < xyz.length; i += 3) {
    const flowLength = Math.hypot(flow[i], flow[i + 1], flow[i + 2]);
    if (!flowLength) continue;
    const fraction = Math.min(BARB_FRACTION, MAX_BARB_LENGTH / flowLength);
    for (let axis = 0; axis < 3; axis++) {
      const [u, v] = [(axis + 1) % 3, (axis + 2) % 3];
      const side = 0.5 * fraction * (flow[i + u] * forward[v] - flow[i + v] * forward[u]);
      const tip = xyz[i + axis] + flow[i + axis];
      const base = tip - fraction * flow[i + axis];
      [xyz[i + axis], tip, tip, base + side, tip, base - side].forEach((value, vertex) => {
        endpoints[length + 3 * vertex + axis] = value;
        colours[length + 3 * vertex + axis] = rgb[i + axis];
      });
    }
    length += 18;
  }
  drawPrimitives(gl.LINES, endpoints.subarray(0, length), colours.subarray(0, length));
}

// Draws primitives of `vertexIndices` for the rows start:stop, omitting those with a NaN vertex.
function drawRows(mode, { vertices, rgb, vertexCount }, vertexIndices, start, stop) {
  const primitiveSize = mode === gl.LINES ? 2 : 1;
  const [positions, colours] = [[], []];
  for (let row = start; row < stop; row++) {
    for (let first = 0; first < vertexIndices.length; first += primitiveSize) {
      const primitive = vertexIndices.slice(first, first + primitiveSize);
      const indices = primitive.map((vertex) => 3 * (row * vertexCount + vertex));
      if (!indices.every((i) => Number.isFinite(vertices[i] + vertices[i + 2]))) continue;
      for (const i of indices) {
        positions.push(vertices[i], vertices[i + 1], vertices[i + 2]);
        colours.push(rgb[i], rgb[i + 1], rgb[i + 2]);
      }
    }
  }
  drawPrimitives(mode, new Float32Array(positions), new Uint8Array(colours));
}

// These two draw the rows start:stop of a Wireframes record of overlays.py.
function drawWireframes(wireframes, start, stop) {
  drawRows(gl.LINES, wireframes, wireframes.edges, start, stop);
}

function drawVertices(wireframes, start, stop) {
  drawRows(gl.POINTS, wireframes, [...Array(wireframes.vertexCount).keys()], start, stop);
}

// Draws the ids of the rows start:stop on the 2D canvas. `focal` is in half pixels.
function drawLabels({ texts, positions, rgb }, start, stop, { eye, axes, focal }) {
  const context = getElement("labels").getContext("2d");
  context.font = `600 ${12 * devicePixelRatio}px system-ui, sans-serif`;
  context.textAlign = "center";
  context.lineJoin = "round";
  context.lineWidth = 3 * devicePixelRatio;
  context.strokeStyle = `rgb(${BACKGROUND.map((value) => 255 * value)})`;
  for (let row = start; row < stop; row++) {
    const ray = eye.map((value, i) => positions[3 * row + i] - value);
    const project = (axis) => axis.reduce((sum, value, i) => sum + value * ray[i], 0);
    const depth = project(axes.forward);
    if (!(depth > 0)) continue;
    const x = (canvas.width + (focal * project(axes.right)) / depth) / 2;
    const y = (canvas.height - (focal * project(axes.up)) / depth) / 2 - 3 * devicePixelRatio;
    context.fillStyle = `rgb(${rgb.subarray(3 * row, 3 * row + 3)})`;
    context.strokeText(texts[row], x, y);
    context.fillText(texts[row], x, y);
  }
}

