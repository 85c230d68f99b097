// mcp-framework loads one tool from each .js file in this folder.
import { toolClass } from "../framework.mjs";
import { geocode } from "../lookups.mjs";

export default toolClass(geocode);
